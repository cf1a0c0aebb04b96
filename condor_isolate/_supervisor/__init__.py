"""Runs requests in worker processes, whatever the workers do. It knows nothing of HTCondor.

`steps` is the vocabulary of a request, `machine` makes every decision and does no I/O, and `engine`
is the thread that does the I/O for it.
"""
