"""Find daemons and call them: which schedd a request is for, and what its errors mean.

Start with `schedd_caller` for the parent's side, and `worker/calling` for a worker's.
`worker/replays` is the table of which calls may be made again.
"""
