"""Submit jobs exactly once.

`settling` holds every decision about a submit in doubt, and does no I/O. `keys` defines what is
stored in job ads, `description` and `itemdata` read what users pass, `single` and `campaign` put
these together, and `grouping` packs a campaign's jobs into few transactions.
"""
