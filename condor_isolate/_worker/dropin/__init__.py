"""The drop-in's operations.

`surface` reports what the bindings offer, `values` rebuilds objects and takes results apart,
`calls` makes any call, `settings` changes global state, `submits` queues jobs with their key, and
`transactions` does so within v1's transactions.

Everything in the bindings is known by a *path* such as "htcondor.Schedd" or "classad.quote", which
is the same for both generations.
"""
