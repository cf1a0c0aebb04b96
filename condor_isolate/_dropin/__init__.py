"""Look-alikes of the bindings' modules, built from what a worker reports of the real ones.

An object here is a *proxy*: it holds what is needed to build the real one again, so any worker can
serve it. Start with `proxy.py`.

Making a call, from the bottom up:

    catalogue    what one generation of the bindings offers, and the look-alike of each thing
    values       encodes arguments for a worker, and decodes its results
    dispatcher   sends requests to the workers, for one generation
    settings     logs changes to the bindings' global state, for workers that start later
    routing      chooses the operation, the lane and the rule for replays that a call needs
    proxy        what all proxies have in common

Most methods are simply sent to a worker. These files have the ones that are written by hand:

    ads  daemons  dags  events  iterators  params  results  schedd  submit  transactions  pending

Their classes are not base classes. `classes.py` copies a method from one only if the real class has
a method of that name, so that `hasattr` stays truthful. That is why they cannot use `super()`.

Building the modules:

    classes      builds classes and functions, with the methods that are written by hand
    generation   puts together the parts that serve one generation
    modules      fills in the four modules and their submodules
    start        what importing one of the four modules runs

Standing in for the real modules:

    aliases      answers imports of the real modules with the look-alikes
    install      the public `install()`
    children     carries `install()` into the children of `multiprocessing`

Only these last three files and `modules.py` patch the host. The folder `worker/` is the other side.
"""
