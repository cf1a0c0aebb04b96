"""The drop-in's operations. `_wire/dropin_operations.py` says what each must do.

`surface` reports what the bindings offer. `arguments` builds real objects for a call, `calls` makes
it, and `results` takes its result apart. `settings` changes the bindings' global state, `submits`
queues jobs with their key, and `transactions` does so within v1's transactions. All that a worker
remembers between requests is in `state`.
"""
