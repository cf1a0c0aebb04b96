"""`WorkerPool.call`: run the caller's own function in a worker."""
