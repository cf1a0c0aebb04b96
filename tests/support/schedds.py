"""Real schedds that take more than a plain `LocalCondor` to set up."""

import contextlib
import os
import tempfile

from condor_isolate.testing import LocalCondor


@contextlib.contextmanager
def configured(settings, **options):
    """Yield a `LocalCondor` whose settings may have several lines, as transforms and routes do."""
    long = {name: value for name, value in settings.items() if "\n" in str(value)}
    config = {name: value for name, value in settings.items() if name not in long}
    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines(f"{name} @=end\n{value}\n@end\n" for name, value in long.items())
        file.flush()
        os.chmod(file.name, 0o644)
        with LocalCondor(config={**config, "LOCAL_CONFIG_FILE": file.name}, **options) as condor:
            yield condor


@contextlib.contextmanager
def several_schedds(count, settings=None, of_others=()):
    """Yield so many `LocalCondor`s. The first has the collector, so its `env` reaches them all."""
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(LocalCondor(config=settings))
        address = (first.config_file.parent / "log/.collector_address").read_text().split()[0]
        config = {**(settings or {}), "DAEMON_LIST": "MASTER SCHEDD", "COLLECTOR_HOST": address}
        # Otherwise it takes any collector on this machine for its own master's child.
        config["SEC_USE_FAMILY_SESSION"] = "false"
        config.update(of_others)
        others = [stack.enter_context(LocalCondor(config=config)) for _ in range(count - 1)]
        yield first, *others


def two_schedds(settings=None, of_second=()):
    return several_schedds(2, settings, of_second)
