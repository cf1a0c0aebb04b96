"""Submit under a key, exactly once.

Start with `exactly_once`, which makes the attempts, and `settling`, which finds out what became of
one in doubt. A *register* keeps the callers of one key apart: see `registers`, and for a key store
also `store` and `databases`. `worker/formats` has the stored formats.
"""
