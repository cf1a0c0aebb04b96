"""Jobs that exist: their ids, and reading and changing them.

Start with `ids.py`, and then `selecting.py`, which works out which jobs a call means. `calls.py`
reads and changes jobs, and `stalled.py` is `stalled_clusters`.
"""
