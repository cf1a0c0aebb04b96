"""The part of following jobs that runs in a worker."""
