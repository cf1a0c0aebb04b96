"""Jobs that earlier releases queued are recognised by their keys. Add samples; never change one."""

import copy
import json
from functools import partial

import pytest

from compat import submits
from compat.test_key_formats import plant
from condor_isolate import WorkerPool
from condor_isolate._core.shared import refresh_configuration
from condor_isolate.testing import LocalCondor
from support import TESTS
from support.dropin import dropin, dropin_v1, shared_pool  # noqa: F401

# ruff: noqa: F811


@pytest.fixture(
    scope="module",
    params=sorted(TESTS.glob("samples/releases/*/keys.json")),
    ids=lambda path: path.parent.name,
)
def samples(request):
    return json.loads(request.param.read_text())


@pytest.fixture(scope="module")
def own_condor(samples):
    with LocalCondor(config=submits.CONFIG) as condor:
        yield condor


@pytest.fixture
def condor(own_condor, monkeypatch):
    """A schedd with the name that the samples hold. The calls run in a folder with their files."""
    monkeypatch.setenv("CONDOR_CONFIG", str(own_condor.config_file))
    monkeypatch.chdir(own_condor.work_dir)
    submits.write_files()
    refresh_configuration()  # The drop-in may still have the schedd of another release's samples.
    return own_condor


def plant_all(condor, sample):
    clusters = []
    for stored in sample["clusters"]:
        attributes = {
            name: submits.user_attribute(condor) if value == submits.THIS_USER else value
            for name, value in stored["attributes"].items()
        }
        clusters.append(plant(condor, stored["size"], attributes))
    return clusters


def fit_for(dropin, bindings, samples):
    """A plain ad is hashed in the order of its attributes. The samples have that of 24, not 23."""
    samples = copy.deepcopy(samples)
    for name, call in submits.DROP_IN[bindings].items():
        if call is submits._raw_ad and " 23." in dropin.htcondor.version():
            for kind in ("keyed", "in doubt"):
                samples[kind].get(bindings, {}).pop(name, None)
    return samples


def assert_recognised(condor, samples, api, calls):
    """Plant the jobs of each sample, and repeat its call: it gives them, and queues nothing."""
    stored = [*samples["keyed"][api].items(), *samples["in doubt"].get(api, {}).items()]
    planted = [(name, plant_all(condor, sample)) for name, sample in stored]
    before = condor.jobs(attrs=["Cmd"], history=True)
    assert [(name, calls[name](sample["key"])) for name, sample in stored] == planted
    assert condor.jobs(attrs=["Cmd"], history=True) == before


def test_keys_of_the_pool(samples, condor):
    """Each form of `submit` and `submit_many` finds its jobs, by a caller's key or a stored one."""
    with WorkerPool(workers=1) as pool:
        calls = {name: partial(call, pool) for name, call in submits.POOL.items()}
        assert_recognised(condor, samples, "pool", calls)


def test_keys_of_the_drop_in(samples, condor, dropin, bindings):
    """Each form of `Schedd.submit` finds its jobs, as does the pool when given a `Submit`."""
    table = submits.DROP_IN[bindings]
    samples = fit_for(dropin, bindings, samples)
    calls = {name: partial(call, dropin.htcondor) for name, call in table.items()}
    assert_recognised(condor, samples, bindings, calls)
    with WorkerPool(workers=1) as pool:
        calls = {"Submit": partial(submits.pool_submit_of_a_submit, pool, dropin.htcondor)}
        assert_recognised(condor, samples, f"pool with {bindings}", calls)


@pytest.mark.parametrize("mode", ["deferred", "live"])
def test_keys_of_transactions(samples, condor, dropin_v1, mode):
    """With the key of a transaction that took effect, `submit` names a cluster and queues none."""
    sample = samples["transactions"][mode]
    first, second = plant_all(condor, sample)
    before = condor.jobs(attrs=["Cmd"])
    with pytest.raises(ValueError, match=rf"already used.* cluster ({first}|{second})\b"):
        submits.DROP_IN["htcondor"]["Submit"](dropin_v1.htcondor, sample["key"])
    assert condor.jobs(attrs=["Cmd"]) == before
