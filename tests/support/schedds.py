"""Two real schedds that report to one collector."""

import contextlib

from condor_isolate.testing import LocalCondor


@contextlib.contextmanager
def two_schedds():
    """Yield two `LocalCondor`s. The first has the collector, so its `env` can reach both."""
    with LocalCondor() as first:
        address = (first.config_file.parent / "log/.collector_address").read_text().split()[0]
        config = {"DAEMON_LIST": "MASTER SCHEDD", "COLLECTOR_HOST": address}
        # Otherwise it takes any collector on this machine for its own master's child.
        config["SEC_USE_FAMILY_SESSION"] = "false"
        with LocalCondor(config=config) as second:
            yield first, second
