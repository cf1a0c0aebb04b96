"""Turn what users describe into jobs. `_keys` sees to it that each cluster is queued once.

`single` is `submit` and `submit_dag`, and `campaign` is `submit_many`. `description` and `itemdata`
read what users pass, and `grouping` packs a campaign's jobs into few clusters.
"""
