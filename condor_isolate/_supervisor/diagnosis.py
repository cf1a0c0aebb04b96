"""Name the cause of a worker's death, from its exit status and the end of its output."""

from __future__ import annotations

import os
import re
import signal

from .steps import Crash

_FAULTS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
_FAULT = r"Fatal Python error: (Segmentation fault|Bus error|Illegal instr|Floating.point exc)"
_ABORT = r"Fatal Python error: Aborted"  # Both are faulthandler's words, not the interpreter's.

# What comes before an abort says why. The first match counts.
_LAST_WORDS = (
    ("error_already_set", r"terminate called .*error_already_set"),
    ("cpp_abort", r"terminate called|pure virtual method called"),
    (
        "heap_corruption",
        r"(malloc|free|realloc|malloc_consolidate|munmap_chunk|mremap_chunk)\(\): |double free"
        r"|corrupted (double-linked|size vs|top size)|Fatal glibc error: .*alloc"
        r"|malloc\.c:\d+: .*Assertion|\*\*\* glibc detected",
    ),
    ("fatal_python_error", rf"(?!{_FAULT}|{_ABORT})Fatal Python error: "),
)
_OTHER_CAUSES = ("segfault", "abort", "exit", "killed", "hang", "garbage", "unknown")
CAUSES = (*(cause for cause, _ in _LAST_WORDS), *_OTHER_CAUSES)
_STACK = r'(?m)^(?:Current thread .*|Stack) \(most recent call first\):\n((?:  File ".*\n)+)'


def diagnose(status: int | None, output: str, known: str | None = None) -> Crash:
    """`status` is that of waitpid, or None if the host took it. `known` overrides the evidence."""
    number = code = None
    if status is not None and os.WIFSIGNALED(status):
        number = os.WTERMSIG(status)
    elif status is not None:
        code = os.WEXITSTATUS(status)
    stacks = re.findall(_STACK, output)
    cause = known or _cause(number, code, output)
    return Crash(cause, number, code, output, stacks[-1] if stacks else "")


def _cause(number: int | None, code: int | None, output: str) -> str:
    if code is not None:
        return "exit"
    if number not in (None, signal.SIGABRT, *_FAULTS):
        return "killed"
    for cause, words in _LAST_WORDS:
        if re.search(words, output):
            return cause
    if number in _FAULTS or (number is None and re.search(_FAULT, output)):
        return "segfault"
    return "abort" if number or re.search(_ABORT, output) else "unknown"
