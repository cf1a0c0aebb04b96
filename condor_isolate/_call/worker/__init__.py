"""A worker's side of `WorkerPool.call`.

`running` runs the function. `objects`, which the parent uses too, encodes its arguments and result.
"""
