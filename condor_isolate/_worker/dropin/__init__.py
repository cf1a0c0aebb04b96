"""The drop-in's operations.

`surface` reports what the bindings offer, `values` rebuilds objects and takes results apart,
`calls` makes any call, `settings` changes global state, and `submits` queues jobs with their key.

Everything in the bindings is known by a *path* such as "htcondor.Schedd" or "classad.quote", which
is the same for both generations.
"""
