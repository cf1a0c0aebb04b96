"""What passes between parent and worker. Both sides use it, so it needs the standard library only.

`frames` cuts a byte stream into checked messages, `values` turns a message into Python values, and
`exceptions` carries errors across. `ads` and `jobs` hold the conventions for HTCondor's data. The
parent trusts none of it: nothing here imports a module or calls anything that a message names.
"""
