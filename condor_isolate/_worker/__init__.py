"""The worker process: the only code that imports the bindings.

It may run on another interpreter, where this package is not installed. So it is loaded by path
under another name, and may import only the standard library, itself and `_wire`.

A request names an *operation* of `_wire/operations.py`, and `table.py` has the function for it.
"""
