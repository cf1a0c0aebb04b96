"""Follow jobs to their end: `status` and `wait`."""
