"""The drop-in's operations, which make the program's calls on the bindings' real objects.

Start with `invoking`, which makes any call. `arguments` builds the real objects for that call,
`returning` takes its result apart, and `changes` notices what the call did to those objects.

- `surface` reports what the bindings offer, and `locations` which daemon a new object talks to.
- `configuring` changes the bindings' global state.
- `queueing` queues jobs with their key, and `transacting` does so within v1's transactions.
- `submit_text` turns a Submit back into text, and `from_dag` makes one from a DAG.
- `remembered` holds what outlasts a call.

Everything in the bindings is known by a *path* such as "htcondor.Schedd", which is the same for
both generations. A *packed* value is one that was encoded on its own, as bytes. A parameter named
`receiver` is the packed object whose method is called, and one named `call` is a packed
`MethodCall`. A *leased* worker is held for one object, so it can keep objects that cannot be built
again elsewhere.
"""
