"""Call HTCondor from Python without letting its bindings crash or hang your process.

PYTEST_DONT_REWRITE: `condor-isolate run -m pytest` imports this package before pytest can rewrite
its assertions. Without that word pytest warns of it, which `-W error` makes fatal.
"""

import atexit as _atexit
import sys as _sys

from . import _stored_names
from ._core.sources import SOURCES as _SOURCES
from ._core.wire.pinning import pin as _pin

__version__ = "0.2.0"

_pin(_sys.modules[__name__], _SOURCES)
_stored_names.serve_former_modules()

TYPE_CHECKING = False  # not from `typing`, which takes longer to import than Python to start
if TYPE_CHECKING:
    from ._api import *  # noqa: F403
else:

    def __getattr__(name):
        """Import the public names on first use, so that the drop-in can start a worker first."""
        if name in _stored_names.HOMES:
            return _stored_names.find(name)
        if name == "__all__" or not name.startswith(("_", "htcondor", "classad")):
            from . import _api

            globals().update({each: getattr(_api, each) for each in ["__all__", *_api.__all__]})
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        __getattr__("__all__")
        return sorted(globals())


@_atexit.register
def _at_exit() -> None:
    """Finish the pending requests, even of a pool that an exit hook has only just made.

    The supervisor registers this too, but Python never runs a hook that another hook registers.
    """
    from ._core.supervisor import at_exit

    at_exit()


del TYPE_CHECKING
