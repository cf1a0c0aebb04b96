"""Say that authentication has failed, by which method, and what to do about it.

The errors of a schedd's calls name the methods. Those of the collector's say only that it could not
be reached, and the reason is in the bindings' debug log alone.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..._core.worker.runtime import bindings
from ..._core.worker.scratch import captured

_OPENING = "Authentication failed"
_FAILURE = re.compile(r"AUTHENTICATE:\d+:Failed to authenticate.*")
_METHOD = re.compile(r"Failed to authenticate using (\w+)")
_STDERR = 2
_ADVICE = {
    "KERBEROS": "Your ticket may have expired or be missing: check with klist, and run kinit.",
    "SCITOKENS": "Check that the SciToken has not expired, and that the site trusts its issuer.",
    "IDTOKENS": "Check that the token has not expired or been revoked, and is for this pool.",
    "SSL": "Check that your certificate or proxy is valid, and that each side trusts the other's.",
    "FS": "FS works only on the daemon's own machine.",
}
_ROOT = (
    "This process runs as root, and HTCondor ignores root's ticket cache: it reads the host's "
    "keytab instead. Run as another user."
)


def explain(error: Exception) -> None:
    """If `error` or its cause is a failure to authenticate, add the method and some advice."""
    text = f"{error} {error.__cause__}"
    if "Failed to authenticate" not in text or _OPENING in str(error):
        return
    methods = list(dict.fromkeys(_METHOD.findall(text)))
    if not methods:
        advice = "None of your credentials suits a method that the daemon accepts."
        error.args = (f"{error}\n{_OPENING}. {advice}",)
        return
    sentences = [_ADVICE[method] for method in methods if method in _ADVICE]
    if "KERBEROS" in methods and os.getuid() == 0:
        sentences.append(_ROOT)
    error.args = (f"{error}\n{_OPENING} by {', '.join(methods)}. {' '.join(sentences)}".rstrip(),)


def add_collectors_refusal(error: Exception, collector: Callable[[], Any]) -> None:
    """If `collector()` does not accept this caller, add its reason to the text of `error`."""
    failure = _FAILURE.search(_debug_log_of_query(collector))
    if failure:
        error.args = (f"{error} The collector gave {failure[0]}",)
        explain(error)


def _debug_log_of_query(collector: Callable[[], Any]) -> str:
    """A child makes the query, as the debug log cannot be turned off again."""
    with captured(_STDERR) as read:
        child = os.fork()
        if child == 0:
            with suppress(BaseException):
                bindings.htcondor.param["TOOL_DEBUG"] = "D_SECURITY"
                bindings.htcondor.enable_debug()
                collector().query(bindings.enum("AdType", "Schedd"), "false", ["Name"])
            os._exit(0)
        os.waitpid(child, 0)
        return read().decode(errors="replace")
