"""A worker's part in keys: stamping jobs, locking a key, and looking for its jobs."""
