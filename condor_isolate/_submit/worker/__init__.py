"""A worker's part in a submit: building the bindings' `Submit`, queueing it, and sending its files.

Start with `submitting.py`. It uses `items` for the queue statement and the rows of items, and
`issuing` for stored credentials. `dags` submits a DAG through it.
"""
