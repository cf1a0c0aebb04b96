"""Look-alikes of the bindings' modules, built from what a worker reports of the real ones.

An object here is a *proxy*: it holds what is needed to build the real one again, so any worker can
serve it. From the bottom up, each file importing only those before it:

    catalogue    what one generation of the bindings offers
    values       carries arguments to a worker, and results back
    gateway      sends requests to the workers of one generation
    calls        makes a call as the table of replays says
    proxy        what all proxies have in common
    by_hand      lists the methods that are written by hand, in `ads`, `schedd` and other files
    classes      builds classes and functions, with those methods
    generation   puts all this together
    modules      makes the four modules

The classes that are written by hand are no base classes. `classes` copies a method from one only
if the real class has a method of that name, so `hasattr` stays truthful.

`aliases`, `children`, `install` and `modules` are the only files that patch the host.
"""
