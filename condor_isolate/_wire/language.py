"""The little that parent and worker must both know of the submit language: where things stand."""

from __future__ import annotations

import re

#: A line that reads another file, or a command's output, as part of the description.
INCLUDE = re.compile(r"(?im)^[ \t]*include\b(?![ \t]*=)")
#: The macro in which condor_submit keeps the name of the submit file. The bindings leave it empty.
SUBMIT_FILE = "SUBMIT_FILE"

# The first and last alternatives pass over values of several lines, in which "queue" is only text.
_QUEUE = (
    r"(?im)^[ \t]*(?:[\w.]+[ \t]*@=[ \t]*(?P<tag>\S+)[ \t]*\n(?:.*\n)*?[ \t]*@(?P=tag)[ \t]*$"
    r"|(?P<queue>queue)(?![^ \t\n])(?![ \t]*=)(?:.*\\\n)*(?:.*\([^)\n]*\n(?:.*\n)*?[ \t]*\))?"
    r"|[^#\s](?:.*\\\n)+.*)"
)


def queue_statements(text: str) -> list[int]:
    """The offset of each line of `text` that begins a queue statement."""
    return [found.start() for found in re.finditer(_QUEUE, text) if found["queue"]]
