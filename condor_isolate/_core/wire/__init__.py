"""What passes between parent and worker. Both sides use it, so it needs the standard library only.

Start with `protocol`, which says how a worker's function is declared and called. Below it:

- `values`, `exceptions` and `ads` turn Python objects into bytes and back. The encoding is a stored
  format, because pickles, cursors and the digests of keys contain it.
- `pinning` keeps both sides on one release of this package, and `naming` keeps pickles loadable.

A worker's memory may be corrupt, so the parent trusts nothing that a worker sends: the parent never
imports a module or calls a function that a message names.
"""
