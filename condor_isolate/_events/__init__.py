"""Read job event logs, for `WorkerPool.events` and the drop-in's `JobEventLog`.

The parent reads the file, and uses a worker only to parse whole events. So a stream that waits
holds no worker, and a worker's crash loses no event. Start with `stream.py`.

    stream.py           `EventStream`: waits for events, has them parsed, and hands them out
    reader.py           finds the events that follow a cursor, across rotations
    files.py            opens a log's files, recognises them, and puts them in order
    event.py            `JobEvent` and `JobEventType`
    cursors.py          the stored format of a position in a log
    worker/cutting.py   finds where each event begins and ends
    worker/parsing.py   parses events with the bindings
"""
