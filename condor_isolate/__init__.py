"""Call HTCondor from Python without letting its bindings crash or hang your process.

The bindings run in supervised worker processes, and a submit is never made twice. New code uses a
`WorkerPool`, whose calls return futures; start with `help(WorkerPool)`:

    from condor_isolate import WorkerPool

    with WorkerPool() as pool:
        result = pool.submit({"executable": "/bin/true"}).result()

Existing code uses the *drop-in*, whose modules have the bindings' own names and behaviour:

    from condor_isolate import htcondor2

`install` makes a plain `import htcondor2` give that module, and `configure` sets its options.
`condor_isolate.testing` starts a private HTCondor for tests.

PYTEST_DONT_REWRITE: `condor-isolate run -m pytest` imports this package before pytest can rewrite
its assertions. Without that word pytest warns of it, which `-W error` makes fatal.
"""

import atexit as _atexit
import sys as _sys

from . import _stored_names
from ._core.sources import SOURCES as _SOURCES
from ._core.wire.pinning import pin as _pin

__version__ = "0.3.0"

# From here on, modules are imported as they are now, even if an upgrade replaces their files.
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
        # Python asks here before it imports a submodule, such as a private one or the drop-in's.
        may_be_submodule = name.startswith(("_", "htcondor", "classad"))
        if name == "__all__" or not may_be_submodule:
            from . import _api

            # One update, so that another thread sees either all of the names or none.
            names = ["__all__", *_api.__all__]
            globals().update({each: getattr(_api, each) for each in names})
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
    from ._core.all_pools import at_exit

    at_exit()


del TYPE_CHECKING
