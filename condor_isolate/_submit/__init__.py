"""Submit jobs exactly once.

`single` is one submit from start to end, and `batch` is `submit_many`. Both make their attempts
through `exactly_once`, which has `settling` find out what became of an attempt in doubt. `keys`
defines what is stored in job ads. `description` and `itemdata` read what users pass, and `grouping`
packs a campaign's jobs into few clusters.
"""
