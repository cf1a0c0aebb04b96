"""Make a call as someone else, by a token or an X.509 proxy.

Start with `credentials`, which has the public class. `worker` has a worker take on the identity.
"""
