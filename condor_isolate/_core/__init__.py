"""Runs requests in worker processes, whatever the workers do. It knows no feature.

A request passes through these parts:

- `client` builds it on the caller's thread, from a plan (`plans`) and the caller's `context`.
- `supervisor` accepts it, and copes with forks and with the program's exit.
- `io_loop` runs on a thread of its own. It starts workers, talks to them and reads the clock.
- `scheduler` makes every decision, and does no I/O.
- `future` delivers its outcome.

`wire` is what passes between parent and worker, and `worker` is the worker's own main loop. The
*host* is the program that uses this library.
"""
