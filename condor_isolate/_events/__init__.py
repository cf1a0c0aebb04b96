"""Read job event logs.

The parent finds the file (`reader`) and cuts it into events (`cutting`). A worker only parses whole
events, so waiting takes none, and one that dies loses nothing.
"""
