"""The worker process, which alone loads the bindings.

It may run on another interpreter, where this package is not installed. So it is sent its source and
loads it under another name. It has only this folder, `wire`, and each feature's `worker` files.

The parent imports those files too, to name their operations. So they reach the bindings only
through `bindings`, which is empty until a worker has booted, and do no work at import.
"""
