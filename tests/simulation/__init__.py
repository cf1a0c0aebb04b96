"""A deterministic simulation of the product's own decisions: see docs/guarantees.md.

The scheduler, the plans, the registers, the surveys, the SQL, the key's lock and the worker's guard
are the product's own code. These modules model what lies around them:

- `schedule` chooses the programs, their calls and the faults from a seed. Start reading there.
- `contract` has the checks, and the only list of the duplicates that are excused.
- `calls` makes one call of the API.
- `program` stands in for a program's I/O loop, and `operations` for what its workers ask a schedd.
- `schedd`, `kernel` and `databases` are the schedd, the locks and timers, and the records of keys.
- `sabotage` takes protections away, to show that the checks notice.
"""
