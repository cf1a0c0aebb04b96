"""The worker process: the only code that imports the bindings.

It may run on another interpreter, where this package is not installed. So it is loaded by path
under another name, and may import only the standard library, itself and `_wire`.

`main.py` reads the parent's calls. Each names an *operation* of `_wire/operations.py`, and
`table.py` has the function that serves it. `state.py` has what a worker keeps between calls.

Every worker imports all these modules before it is ready. So a costly import or regular expression
that few calls need is left until its first use.
"""

from .state import state as _state

#: The bindings that the current call uses, as in `bindings.htcondor.Schedd()`.
bindings = _state.bindings
