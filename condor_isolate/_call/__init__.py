"""`WorkerPool.call`: run the caller's own function in a worker.

Start with `functions`, which is the parent's side. The folder `worker` has the worker's side.
"""
