"""Submit under a key, exactly once.

Start with `exactly_once`, which makes the attempts, and `settling`, which finds out what became of
one in doubt. A *register* keeps the callers of one key apart: see `registers`. It rests on three
parts: `locks` keeps callers apart, `store` remembers, and `catching_up` adds what the schedd shows.
`schema` and `worker/formats` have the stored formats.
"""
