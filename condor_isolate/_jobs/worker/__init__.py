"""A worker's operations on jobs that exist."""
