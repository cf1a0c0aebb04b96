"""The part of reading event logs that a worker can run: cutting them into events, and parsing."""
