"""The line structure of the submit language: continued lines, includes, and queue statements.

This file only finds where those stand in a text. It gives no command a meaning. The bindings cannot
be asked instead, for two reasons. The parent needs the answers, to check and to group descriptions,
and it never loads the bindings. And the bindings keep only the first queue statement of a text,
without telling where it stood or that others followed.
"""

from __future__ import annotations

import re

#: A line that reads another file, or a command's output, as part of the description.
INCLUDE = re.compile(r"(?im)^[ \t]*include\b(?![ \t]*=)")
#: The macro in which condor_submit keeps the name of the submit file. The bindings leave it empty.
SUBMIT_FILE = "SUBMIT_FILE"

# Three alternatives: a value between "@=tag" and "@tag", a queue statement with any items below it,
# and a continued line. The first and the last are matched only to pass over them, since "queue" is
# mere text there.
_QUEUE = (
    r"(?im)^[ \t]*(?:[\w.]+[ \t]*@=[ \t]*(?P<tag>\S+)[ \t]*\n(?:.*\n)*?[ \t]*@(?P=tag)[ \t]*$"
    r"|(?P<queue>queue)(?![^ \t\n])(?![ \t]*=)(?:.*\\[ \t]*\n)*"
    r"(?:.*\([^)\n]*\n(?:.*\n)*?[ \t]*\))?"
    r"|[^#\s](?:.*\\[ \t]*\n)+.*)"
)
#: What HTCondor trims. `str.strip` would also take the unit separator, and spaces beyond ASCII.
SPACE = " \t\r\f\v"


def logical_lines(text: str) -> list[str]:
    """The lines of a description or an item file, trimmed and joined as HTCondor does it.

    A backslash at the end of a line joins it to the next, with these exceptions:

    - A line that begins with "#" loses its backslash, and is not continued.
    - Within a continued line, only the last character of such a comment is kept. That is meant for
      a backslash, but HTCondor keeps any other character too.
    - A last line without a line end is taken as it is, so its backslash is text.
    """
    *ended, unended = text.split("\n")
    lines = []
    joined = ""
    for line in ended:
        line = line.strip(SPACE)
        is_comment = line.startswith("#")
        if is_comment and joined:
            line = line[-1]
            is_comment = False
        joined += line
        is_continued = joined.endswith("\\") and not is_comment
        joined = joined.removesuffix("\\")
        if not is_continued:
            lines.append(joined)
            joined = ""
    if joined or unended:
        lines.append(joined + unended)
    return lines


def queue_statements(text: str) -> list[int]:
    """The offset of each line of `text` that begins a queue statement."""
    return [found.start() for found in re.finditer(_QUEUE, text) if found["queue"]]
