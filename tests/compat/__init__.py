"""Tests that what users stored with an earlier release still opens and matches."""
