"""Name the cause of a worker's death, from its exit status and the end of its output."""

from __future__ import annotations

import os
import re
import signal

from .plans import Crash

_FAULT_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
# faulthandler prints these two on a signal. They do not mean that the interpreter itself gave up.
_FAULT = r"Fatal Python error: (Segmentation fault|Bus error|Illegal instr|Floating.point exc)"
_ABORT = r"Fatal Python error: Aborted"

# What a worker prints before it aborts tells the cause. The first pattern that matches counts.
_CAUSES_BY_OUTPUT = (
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
_OTHER_CAUSES = ("segfault", "abort", "exit", "killed", "hang", "garbage", "memory", "unknown")
CAUSES = (*(cause for cause, _ in _CAUSES_BY_OUTPUT), *_OTHER_CAUSES)
_STACK = r'(?m)^(?:Current thread .*|Stack) \(most recent call first\):\n((?:  File ".*\n)+)'


def diagnose(status: int | None, output: str, known_cause: str | None = None) -> Crash:
    """Describe a worker's death.

    `status` comes from `waitpid`, and is None if the host has reaped the worker. A `known_cause`
    overrides what the status and the output suggest.
    """
    signum = None
    exit_code = None
    if status is not None and os.WIFSIGNALED(status):
        signum = os.WTERMSIG(status)
    elif status is not None:
        exit_code = os.WEXITSTATUS(status)
    cause = known_cause or _cause(signum, exit_code, output)
    return Crash(cause, signum, exit_code, output, _last_stack(output))


def _last_stack(output: str) -> str:
    stacks: list[str] = re.findall(_STACK, output)
    if not stacks:
        return ""
    return stacks[-1]


def _cause(signum: int | None, exit_code: int | None, output: str) -> str:
    if exit_code is not None:
        return "exit"
    if signum not in (None, signal.SIGABRT, *_FAULT_SIGNALS):
        return "killed"
    for cause, pattern in _CAUSES_BY_OUTPUT:
        if re.search(pattern, output):
            return cause
    if signum in _FAULT_SIGNALS or (signum is None and re.search(_FAULT, output)):
        return "segfault"
    if signum == signal.SIGABRT or re.search(_ABORT, output):
        return "abort"
    return "unknown"
