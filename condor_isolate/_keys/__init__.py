"""Submit under a key, exactly once.

Start with `exactly_once`, which makes the attempts, and `settling`, which finds out what became of
one in doubt. A *register* keeps the callers of one key apart: `registers` has the default one, and
`stored`, `store` and `databases` the one in a key store. `worker/formats` has the stored formats.
"""
