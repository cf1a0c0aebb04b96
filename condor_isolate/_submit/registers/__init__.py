"""Keep callers that share a key apart, and know what each key was used for.

`register` has the rules that every such record follows. By default the record is the schedd itself:
see `local` and `survey`. With `key_store=` it is a database: see `stored`, `store` and `databases`.
"""
