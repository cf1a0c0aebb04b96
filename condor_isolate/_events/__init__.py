"""Read job event logs.

The caller's process finds the file (`reader`) and cuts it into events (`cutting`). A worker is used
only to parse whole events. So a stream that waits holds no worker, and a crash loses no event.
"""
