"""A worker's operations on jobs that exist.

Start with `reading.py`, the simplest. `following` finds out the state of jobs, and `changing` acts
on them. Both use `factories` for jobs that are not built yet. `marks` reads a cluster's mark.
"""
