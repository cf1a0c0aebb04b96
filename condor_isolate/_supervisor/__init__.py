"""Runs requests in worker processes, whatever the workers do. It knows nothing of HTCondor.

A request passes through three parts:

- `supervisor` accepts it on the caller's thread, and copes with forks and with the program's exit.
- `io_loop` runs on a thread of its own. It starts workers, talks to them and reads the clock.
- `scheduler` makes every decision, and does no I/O.

The *host* is the program that uses this library.
"""
