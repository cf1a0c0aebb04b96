"""What earlier releases pickled still loads and works. Add samples; never change one."""

import shutil
from importlib.metadata import version

import pytest

from support import TESTS, run_program

RELEASES = sorted(TESTS.glob("samples/releases/*"))

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


@pytest.fixture
def folder(tmp_path):
    shutil.copy(TESTS / "samples/pickles/events.log", tmp_path)
    return tmp_path


@pytest.mark.once
@pytest.mark.parametrize("release", RELEASES[:2], ids=lambda path: path.name)
def test_samples_name_every_module_that_pickles_can(release):
    """So the tests below show that the table of former modules is right for 0.1.0 and 0.2.0."""
    stored = b"".join(file.read_bytes() for file in release.glob("*.pickle"))
    modules = """_ads.classad _credentials _dropin.ads _dropin.generation _dropin.values
        _events.event _submit.factories _submit.results _supervisor.observer _wire.exceptions"""
    assert [
        name for name in modules.split() if f"condor_isolate.{name}".encode() not in stored
    ] == []


@pytest.mark.once
@each_release
def test_objects_of_the_pool(release, condor, folder):
    """Results, ads, events, credentials and errors load in a new process, without the bindings."""
    program = """
        import pickle, sys
        with open(sys.argv[1], "rb") as file:
            loaded = pickle.load(file)
        from compat.objects import check_pool_objects
        from condor_isolate import WorkerPool
        from support import assert_no_bindings
        with WorkerPool(workers=1) as pool:
            check_pool_objects(loaded, pool, is_before_0_3=sys.argv[2] in ("0.1.0", "0.2.0"))
        assert_no_bindings()
    """
    run_program(program, release / "pool.pickle", release.name, cwd=folder, env=condor.env)


@each_release
def test_objects_of_the_drop_in(release, bindings, condor, folder):
    """Proxies load in a process that has imported nothing of ours, and reach the daemons."""
    program = """
        import pickle, sys
        with open(sys.argv[1], "rb") as file:
            loaded = pickle.load(file)
        from compat.objects import check_dropin_objects
        from support import assert_no_bindings
        check_dropin_objects(loaded, *sys.argv[2:])
        assert_no_bindings()
    """
    address = condor.run("condor_status", "-schedd", "-af", "MyAddress").strip()
    file = release / f"{bindings}.pickle"
    run_program(program, file, bindings, address, cwd=folder, env=condor.env)


def test_new_pickles_name_no_private_module(bindings, condor, folder):
    """So any file can be moved without a new row in the table of former modules."""
    if bindings == "htcondor2" and version("htcondor").startswith("24.0."):
        pytest.skip("these bindings cannot pickle an ad, so neither can their drop-in")
    program = """
        import pickle, sys
        from compat.objects import JOB, make_dropin_objects, make_pool_objects
        from condor_isolate import PendingRequest, WorkerPool
        with WorkerPool(workers=1) as pool:
            state = pool.status(pool.submit(JOB).result()).result()[0]
            request = PendingRequest("submit", None, 0.0, 1, None, "queued")
            made = [make_pool_objects(pool), state, state.id, state.state, request]
            stored = pickle.dumps([*made, make_dropin_objects(sys.argv[1])])
            assert b"condor_isolate._" not in stored, stored
            assert pickle.loads(stored)[1:5] == made[1:]
    """
    run_program(program, bindings, cwd=folder, env=condor.env)
