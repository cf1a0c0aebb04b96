"""Jobs that exist: their ids, reading and changing them, their state, and waiting for them.

Start with `ids.py`, and then `selecting.py`, which works out which jobs a call means. `calls.py`
reads and changes jobs, `state.py` is `status`, `waiting.py` is `wait`, and `stalled.py` is
`stalled_clusters`.
"""
