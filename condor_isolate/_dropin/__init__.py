"""Look-alikes of the bindings' modules, built from what a worker reports of the real ones.

An object here is a *proxy*: it holds what is needed to build the real one again, so any worker can
serve it. `generation` makes the calls, `table` says which may be replayed, `classes` builds classes
and functions, `values` carries arguments and results, and `modules` and `aliases` do the importing.

The other files are written by hand, for what holds state. They are tables of overrides, not base
classes: `classes` copies a method only if the real class has one of that name.
"""
