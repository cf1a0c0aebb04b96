"""The drop-in's operations.

`surface` reports what the bindings offer. `arguments` builds real objects for a call, `invoking`
makes it, and `returning` takes its result apart. `configuring` changes the bindings' global state,
`queueing` queues jobs with their key, and `transacting` does so within v1's transactions.

Everything in the bindings is known by a *path* such as "htcondor.Schedd", which is the same for
both generations. A *packed* value is one that was encoded on its own, as bytes. A `receiver` is a
packed object, and a `call` a packed `MethodCall`.
"""
