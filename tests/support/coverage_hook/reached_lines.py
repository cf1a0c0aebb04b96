"""Record which lines of the package run, in every process, for `make coverage`.

coverage.py saves its data when a process exits, but workers end by SIGKILL or `os._exit`. So all
processes here map one file, which has a byte for each line, and set that byte at once. coverage.py
only writes the report.

    python reached_lines.py start    make the empty file that $REACHED_LINES names
    python reached_lines.py report   print the lines that never ran
"""

import mmap
import os
import sys
import threading

PACKAGE = os.path.realpath(os.path.join(__file__, "../../../../condor_isolate"))
MAX_LINES = 1024  # in one source file


def sources():
    walk = os.walk(PACKAGE)
    return sorted(f"{top}/{name}" for top, _, names in walk for name in names if name[-3:] == ".py")


def record():
    """Trace this process, and the threads that it starts."""
    import dis

    with open(os.environ["REACHED_LINES"], "r+b") as file:
        reached = mmap.mmap(file.fileno(), 0)
    offsets = {source: number * MAX_LINES for number, source in enumerate(sources())}
    unreached = {}
    line_starts = dis.findlinestarts

    def on_line(frame, event, argument):
        reached[offsets[frame.f_code.co_filename] + (frame.f_lineno or 0)] = 1
        return on_line

    def on_call(frame, event, argument):
        code = frame.f_code
        offset = offsets.get(code.co_filename)
        if offset is None:
            return None
        place = offset, code.co_firstlineno, code.co_name
        if place not in unreached:
            unreached[place] = [offset + line for _, line in line_starts(code) if line]
        # Tracing is slow, so it stops for a function once any process has run all its lines.
        lines = unreached[place] = [line for line in unreached[place] if not reached[line]]
        return on_line if lines or code.co_name[0] == "<" else None

    threading.settrace(on_call)
    sys.settrace(on_call)


def start():
    path = os.environ["REACHED_LINES"]
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(bytes(len(sources()) * MAX_LINES))
    os.chmod(path, 0o666)  # Some tests run programs as other users.


def report():
    import coverage

    measured = coverage.Coverage(data_file=None)
    with open(os.environ["REACHED_LINES"], "rb") as file:
        for source in sources():
            lines = [line for line, byte in enumerate(file.read(MAX_LINES)) if byte]
            measured.get_data().add_lines({source: lines})
    measured.report(sources(), show_missing=True, skip_covered=True, precision=1)


if __name__ == "__main__":
    {"start": start, "report": report}[sys.argv[1]]()
