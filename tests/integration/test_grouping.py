"""A job that `submit_many` groups with others is the job that it would have been alone."""

import os
import random

import pytest

from condor_isolate import WorkerPool
from condor_isolate.testing import LocalCondor
from support import GENERATIONS, wait_for

ROUNDS = int(os.environ.get("GROUPING_ROUNDS", 1))
IDS_AND_TIMES = {
    "clusterid",
    "procid",
    "globaljobid",
    "qdate",
    "servertime",
    "enteredcurrentstatus",
    "totalsubmitprocs",
    "autoclusterid",
    "autoclusterattrs",
}
WORDS = ["a", "#b", "c,d", "e f", "ü", "日本", "x=y", "it's", "(", ")", ";", "%", "*", "queue", "1"]
RARE = [
    '"',
    "\\",
    "$(name)",
    "$(Process)",
    "$(Item)",
    "$",
    "$(DOLLAR)",
    "$(priority)",
    "\t",
    "$$(A)",
]


def text(chance):
    words = chance.choices(WORDS, k=chance.randint(1, 3))
    if chance.random() < 0.08:
        words.insert(chance.randint(0, len(words)), chance.choice(RARE))
    return " ".join(words)


def file(chance):
    name = chance.choice(["a", "b", "#c", "ü", "d.txt", "e"])
    return chance.choice([name] * 12 + [f"sub/{name}"] * 3 + ["/dev/null", "x y", ""])


def quoted(chance):
    words = [text(chance).replace("'", "''").replace('"', '""') for _ in range(2)]
    return "\"'{}' '{}'\"".format(*words)


VALUES = {
    "arguments": lambda c: c.choice([text, text, quoted, quoted, lambda c: ""])(c),
    "environment": lambda c: f'"A={c.choice(WORDS[:3])} {c.choice("BBBC")}=ü{c.randint(1, 9)}"',
    "input": file,
    "output": file,
    "error": file,
    "log": lambda c: c.choice(["a.log", "b.log", "sub/c.log", "sub/d.log"]),
    "priority": lambda c: c.randint(-2, 2),
    "request_cpus": lambda c: c.randint(1, 3),
    "request_memory": lambda c: c.choice(
        ["1", "20", "300", "1GB", "2 G", "5M", "1M", "9K", "0", "DiskUsage"]
    ),
    "request_disk": lambda c: c.choice(["1", "20", "300", "1GB", "1K", "2M"]),
    "batch_name": text,
    "description": text,
    "+Number": lambda c: c.choice([0, 1, -1, 2.5, "true", "false", "1 + 1", "ProcId"]),
    "MY.Text": lambda c: '"{}"'.format(text(c).replace("\\", "").replace('"', '\\"')),
    "name": lambda c: c.choice(["one", "one", "two"]),
}
EXTRAS = [
    {},
    {},
    {"should_transfer_files": "YES", "when_to_transfer_output": "ON_EXIT"},
    {"should_transfer_files": "NO"},
    {"should_transfer_files": "YES", "transfer_input_files": "a", "stream_output": "true"},
    {"universe": "local"},
    {"executable": "/bin/true", "getenv": "HOME"},
]


def campaign(chance, hold):
    families = [
        (chance.sample(sorted(VALUES), chance.randint(1, 3)), chance.choice(EXTRAS))
        for _ in range(6)
    ]
    families.append((["output", "error"], chance.choice(EXTRAS)))
    for names, extra in chance.choices(families, k=130):
        job = {"executable": "/bin/echo", "hold": hold, **extra}
        job.update((name, VALUES[name](chance)) for name in names)
        as_text = chance.random() < 0.2
        yield "".join(f"{k} = {v}\n" for k, v in job.items()) + "\nqueue\n" if as_text else job


def comparable(ad):
    return {
        key.lower(): value
        for key, value in ad.items()
        if key.lower() not in IDS_AND_TIMES and not key.startswith(("CondorIsolate", "JobMaterial"))
    }


@pytest.fixture(scope="module")
def condor():
    """An HTCondor that starts no job, so that ads stay as they were submitted."""
    with LocalCondor(config={"START_LOCAL_UNIVERSE": "false"}) as condor:
        yield condor


@pytest.fixture
def folder(condor, tag, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", str(condor.config_file))
    folder = condor.work_dir / tag
    for each in (folder, folder / "sub"):
        each.mkdir()
        each.chmod(0o777)
        for size, name in enumerate(["a", "b", "#c", "ü", "d.txt", "e"]):
            (each / name).write_bytes(b"x" * size * 700_000)
    monkeypatch.chdir(folder)
    return folder


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("max_idle", [None, 100_000])
def test_grouped_jobs_equal_lone_ones(condor, folder, bindings, max_idle, seed):
    """Generated jobs have the same ads in the schedd, or the same error, grouped and alone."""
    chance = random.Random(f"{seed}{max_idle}{bindings}{sorted(GENERATIONS)}")
    # A schedd of 25.14 makes each job that it builds late idle, whatever `hold` says.
    jobs = list(campaign(chance, hold="false" if max_idle else "true"))
    with WorkerPool(bindings=bindings) as pool:
        together = pool.submit_many(jobs, max_idle=max_idle)
        alone = [pool.submit(job) for job in jobs]
    ids = [tuple(future.result()) for future in together if not future.exception()]
    mine = f'Iwd == "{folder}"'
    wait_for(lambda: len(condor.jobs(mine, ["Iwd"])) == 2 * len(ids), interval=0.5)
    ads = {(ad["ClusterId"], ad["ProcId"]): comparable(ad) for ad in condor.jobs(mine)}
    condor.run("condor_rm", "-constraint", mine)

    for job, grouped, lone in zip(jobs, together, alone):
        assert str(grouped.exception()) == str(lone.exception()), job
        if not lone.exception():
            first, second = ads[grouped.result()], ads[lone.result().cluster(), 0]
            for name in first.keys() | second.keys():
                assert first.get(name) == second.get(name), f"{name} of {job}"
    assert len({cluster for cluster, _ in ids}) < 0.7 * len(ids), "little was grouped"


def test_what_only_a_first_job_gets_right_goes_alone(condor, folder, bindings):
    """With each of these, a cluster's second job would differ from its first."""
    extras = [{"job_lease_duration": 5}, {"transfer_output": True}, {"transfer_input": True}]
    extras += [{f"+{name}": 5} for name in ("DeferralTime", "CronHour", "NiceUser", "TransferOut")]
    jobs = [{"executable": "/bin/echo", "hold": "true", **extra} for extra in extras for _ in "ab"]
    with WorkerPool(bindings=bindings) as pool:
        ids = [future.result() for future in pool.submit_many(jobs)]
    ads = {(ad["ClusterId"], ad["ProcId"]): ad for ad in condor.jobs(f'Iwd == "{folder}"')}
    for extra, first, second in zip(extras, ids[::2], ids[1::2]):
        assert comparable(ads[first]) == comparable(ads[second]), extra


@pytest.mark.once
def test_what_holds_for_a_whole_cluster_does_not_vary_in_one(condor, folder, pool):
    """HTCondor stages common files once for each cluster, so every job would get the first's."""
    families = [
        lambda name: {"+CommonInputFiles": f'"{name}"'},
        lambda name: {"+CommonInputCatalogs": '"c"', "+_x_catalog_c": f'"{name}"'},
        lambda name: {"+CommonInputCatalogs": f'"{name}"', "+_x_catalog_a": '"a"'},
        lambda name: {"+CommonInputFiles": "Name", "+Name": f'"{name}"'},
        lambda name: {"+DAGManJobId": ord(name)},
        lambda name: {"+ContainerIsCommon": True},
    ]
    held = {"executable": "/bin/echo", "hold": "true"}
    for family in families:
        first, second = pool.submit_many([{**held, **family(name)} for name in "ab"])
        assert first.result().cluster != second.result().cluster, family("a")
    alike = [{**held, "+CommonInputFiles": '"a"', "arguments": name} for name in "ab"]
    first, second = pool.submit_many(alike)
    assert first.result().cluster == second.result().cluster
