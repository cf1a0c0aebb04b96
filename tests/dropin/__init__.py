"""Tests of the drop-in modules, against the real bindings and real HTCondor daemons."""
