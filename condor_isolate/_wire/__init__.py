"""What passes between parent and worker. Both sides use it, so it needs the standard library only.

`operations` declares what a worker can do, and `messages` has the records that those take and give.
Below them, `protocol` has the kinds of message, `values` and `exceptions` turn Python objects into
bytes and back, and `frames` cuts a byte stream into messages. `ads` and `jobs` hold the conventions
for HTCondor's data. `pinning` keeps both sides on the code of one release.

A worker's memory may be corrupt, so the parent trusts nothing that it sends: no code here imports a
module or calls a function that a message names.
"""
