"""The worker process, which alone loads the bindings. Start with `main`, the worker's loop.

- `confine` and `boot` prepare a new worker, and `context` prepares it for each call.
- `runtime`, `internals` and `scratch` are what operations use to reach the bindings.
- `codec` turns the bindings' values into messages.

A worker may run on another interpreter, where this package is not installed. So the parent sends it
the source, which it loads under another name. That source is only this folder, `wire`, and each
feature's `worker` files.

The parent imports those files too, to name their operations. So they must do no work at import, and
reach the bindings only through the object `bindings`, which is empty until a worker has booted.
"""
