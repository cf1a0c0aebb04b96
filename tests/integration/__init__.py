"""Tests of the futures API and the commands, against real HTCondor daemons."""
