"""A worker's part in a submit: building the bindings' `Submit`, queueing it, and sending its files.

Start with `submitting.py`. It uses `statements` for the queue statement, `items` to hand rows to
the bindings, and `issuing` for stored credentials. `dags` submits a DAG through it.
"""
