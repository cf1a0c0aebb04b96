"""Follow jobs to their ends: `status`, `wait` and `watch`. Start with `sources.py`.

sources.py            looks for a job in the queue, the history, the key's record and a log
state.py              `JobState`
polling.py            the one poll that all waits and watches on a schedd share
waiting.py            `wait`
watching.py           `watch`
worker/looking.py     reads the queue and the history
worker/reports.py     what a job's ad says of its state
worker/event_log.py   what an event log says of a job's end
worker/authorship.py  whether an event is of the job that was meant
"""
