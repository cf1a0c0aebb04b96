"""What a worker needs for any call to a daemon: locating it, constraints, and the history."""
