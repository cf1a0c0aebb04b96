"""Turn what users describe into queued jobs. `_keys` sees to it that each cluster is queued once.

Start with `single.py`, which is `submit`. `dag.py` is `submit_dag`, and `campaign.py` is
`submit_many`. The other files are their steps:

- `description`, `itemdata`, `tables` and `quoting` turn the caller's values into submit language.
- `grouping` packs a campaign's jobs into few clusters, and `late` says which the schedd may build.
- `spooling` sends input files, and `withdrawal` takes back a submit whose await was cancelled.
- `worker/` hands the result to the bindings.
"""
