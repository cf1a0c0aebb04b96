"""A running program keeps the release that it imported, whatever becomes of the files."""

import shutil

import pytest

from support import ROOT, run_program

pytestmark = [pytest.mark.any_daemons, pytest.mark.v2]

PROGRAM = """
    import os, pathlib, shutil, signal, sys
    import condor_isolate
    from support import wait_for

    home, upgrade, when, python = pathlib.Path(sys.argv[1]), *sys.argv[2:]
    assert condor_isolate.__file__.startswith(str(home))

    def change_the_files():
        if upgrade == "changed":
            for file in home.rglob("*.py"):
                file.write_text("raise KeyError('this is another release')")
        else:
            shutil.rmtree(home) if home.is_dir() else home.unlink()

    if when == "before the pool":
        change_the_files()
    with condor_isolate.WorkerPool(workers=1, python=python or None) as pool:
        pool.query("false").result()
        old = wait_for(lambda: len(pids := pool.worker_pids()) == 2 and pids)
        if when == "under the pool":
            change_the_files()
        for pid in old:
            os.kill(pid, signal.SIGKILL)
        job = {"executable": "/bin/true", "hold": "true", "MY.Tag": '"TAG"'}
        print(pool.submit(job).result().cluster())
    from condor_isolate import htcondor2, prometheus
    print(*(ad["ClusterId"] for ad in htcondor2.Schedd().query('Tag == "TAG"')))
"""


@pytest.mark.parametrize(
    "form, upgrade, when",
    [
        ("folder", "changed", "under the pool"),
        ("folder", "removed", "before the pool"),
        ("zip", "removed", "under the pool"),
    ],
)
def test_an_upgrade_does_not_reach_a_running_program(
    condor, worker_python, tag, tmp_path, form, upgrade, when
):
    """New workers and the parent's late imports both get the code that the parent began with."""
    home = tmp_path / "site"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "condor_isolate", home / "condor_isolate", ignore=ignored)
    if form == "zip":
        home = shutil.make_archive(str(home), "zip", home)
    env = {"PYTHONPATH": str(home), "PYTHONDONTWRITEBYTECODE": ""}
    arguments = home, upgrade, when, worker_python or ""
    done = run_program(PROGRAM.replace("TAG", tag), *arguments, env=env, cwd=tmp_path)
    [job] = condor.jobs(f'Tag == "{tag}"', ["ClusterId"])
    assert done.stdout.split() == [str(job["ClusterId"])] * 2
