"""Fuzzing of what the parent parses: see docs/guarantees.md."""
