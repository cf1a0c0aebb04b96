"""Runs requests in worker processes, whatever the workers do. It knows no feature.

Start with `plans`, which has the words that the other files use, and then read `scheduler`. The
*host* is the program that uses this library. A request passes through these files:

- `client` builds it on the caller's thread, from a plan and the caller's context.
- `supervisor` accepts it, and finds it an I/O loop.
- `io_loop` runs on a thread of its own. It talks to each worker's process, and reads the clock.
- `scheduler` makes every decision, and does no I/O.
- `future` delivers its outcome.

The other files serve those:

- Starting workers: `sources`, `spawning`, `descriptors` and `starts`.
- Telling the host what happens: `observer`, `diagnosis`, `inspection` and `callback_queue`.
- The host's forks and its exit: `all_pools` and `program_exit`.
- Setting up: `options`, `shared` for the pool behind the drop-in, and `cell` for its settings.

`wire` is what passes between parent and worker, and `worker` is the worker's own main loop.
"""
