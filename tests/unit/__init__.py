"""Tests that need no HTCondor daemon. Some start workers, and all run in seconds."""
