"""What passes between parent and worker. Both sides use it, so it needs the standard library only.

`operations` says how a worker's function is declared, and `protocol` has the kinds of message.
`values` and `exceptions` turn Python objects into bytes and back, and `frames` cuts a byte stream
into messages. The encoding is a stored format, as pickles and the digests of keys contain it.

A worker's memory may be corrupt, so the parent trusts nothing that it sends: it never imports a
module or calls a function that a message names.
"""
