"""A deterministic simulation of the product's own decisions: see docs/guarantees.md.

`schedd` is the model schedd, `workers` the model workers, `schedule` the users and the checks, and
`sabotage` takes protections away to show that the checks notice.
"""
