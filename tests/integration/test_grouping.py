"""A job that `submit_many` groups with others is the job that it would have been alone."""

import os
import random

import pytest

from condor_isolate import WorkerPool
from condor_isolate._submit import late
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
    # With `max_idle`, a job also goes alone if it defines `name` and does not use it.
    share = 0.85 if max_idle else 0.7
    assert len({cluster for cluster, _ in ids}) < share * len(ids), "little was grouped"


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


# Each word is the further commands of one pair of jobs.
SAFE_LATE = """
    accounting_group=g;accounting_group_user=u allowed_execute_duration=50;allowed_job_duration=50
    args=q batch_id=x checkpoint_destination=file:///x;checkpoint_exit_code=85 concurrency_limits=a
    concurrency_limits_expr="a" container_image=docker://x;container_target_dir=/x
    container_image=a;transfer_container=true;transfer_input_files=b copy_to_spool=false core_size=0
    cuda_version=11.0 docker_image=x;docker_network_type=host;docker_override_entrypoint=true
    docker_image=x;docker_pull_policy=always email_attributes=A;notification=Error;notify_user=a
    encrypt_execute_directory=true getenv=HOME hold=false image_size=100 initialdir=sub;input=a
    request_gpus=1;gpus_maximum_capability=9;gpus_minimum_capability=7;require_gpus=Capability>7
    request_gpus=1;gpus_minimum_memory=1GB;gpus_minimum_runtime=12.1 request_licences=2
    job_ad_information_attrs=A job_lease_duration=100 job_max_vacate_time=5 jobset=x
    job_machine_attrs=A;job_machine_attrs_history_length=2 keep_claim_idle=5 log_xml=true
    kill_sig=SIGINT;kill_sig_timeout=5;remove_kill_sig=SIGINT leave_in_queue=JobStatus==3
    max_job_retirement_time=5 max_retries=2;retry_until=5;success_exit_code=2 nice_user=true
    max_transfer_input_mb=5;max_transfer_output_mb=5 next_job_start_delay=2 project_name=p
    on_exit_hold=ExitCode>0;on_exit_hold_reason="x";on_exit_hold_subcode=1 on_exit_remove=false
    output_destination=https://h/x output_directory=sub periodic_release=false;periodic_remove=false
    periodic_hold=MemoryUsage>RequestMemory;periodic_hold_reason="x";periodic_hold_subcode=1
    periodic_vacate=false preserve_relative_paths=true rank=Memory remote_initialdir=/tmp
    requirements=Memory>RequestMemory retry_request_disk=100GB retry_request_memory=64GB,128GB
    retry_request_memory_max=64GB run_as_owner=true use_scitokens=true;scitokens_file=b
    should_transfer_files=YES;when_to_transfer_output=ON_EXIT_OR_EVICT skip_filechecks=true
    stdin=a;stdout=o;stderr=e input=a;stream_input=true;stream_output=true;stream_error=true
    submit_event_notes=x transfer_checkpoint_files=a transfer_executable=false universe=local
    transfer_error=false;transfer_input=false;transfer_output=false transfer_plugins=x=a
    transfer_output_files=a;transfer_output_remaps="a=b" use_oauth_services=x
    use_x509userproxy=false want_graceful_removal=true want_io_proxy=true
    RequestMemory=7 +AccountingGroup="g" folder=sub;input=$(folder)/a
""".split()
UNSAFE_LATE = """
    retry_request_memory_increase=RequestMemory*2 retry_request_memory_increase=1GB env=Z=1 shell=ls
    deferral_time=4000000000;deferral_window=5 universe=java +Args="x" +Environment="Z=1" +Env="Z=1"
    +Out="x" +Err="x" +UserLog="/dev/null" +JobPrio=5 +RequestCpus=5 +RequestMemory=5 +RequestDisk=5
    +JobBatchName="x" +JobDescription="x" +JobLeaseDuration=5 +Iwd="/tmp" +WantContainer=true
""".split()


def pair_with(word, **same):
    """Two jobs with the commands in `word`, which differ in all that may vary, but for `same`."""
    commands = dict(command.split("=", 1) for command in word.split(";"))
    return [
        {
            "executable": "/bin/echo",
            "arguments": f"a{n}",
            "environment": f'"A={n}"',
            "output": f"o{n}",
            "error": f"e{n}",
            "log": f"l{n}",
            "priority": n,
            "request_cpus": n,
            "request_memory": f"{n}GB",
            "request_disk": f"{n}GB",
            "batch_name": f"b{n}",
            "description": f"d{n}",
            "+Number": n,
            **commands,
            **same,
        }
        for n in (2, 3)
    ]


def differences_when_late(condor, pool, pairs):
    """How jobs with `max_idle` differ from lone ones, and which pairs did not share a cluster."""
    twins = []
    apart = []
    for name, jobs in pairs.items():
        ids = [tuple(future.result()) for future in pool.submit_many(jobs, max_idle=10)]
        for job, job_id in zip(jobs, ids):
            twins.append((name, job_id, (pool.submit(job).result().cluster(), 0)))
        if ids[0][0] != ids[1][0]:
            apart.append(name)
    mine = f"ClusterId >= {twins[0][1][0]}"
    wait_for(lambda: len(condor.jobs(mine, ["ProcId"])) == 2 * len(twins), interval=0.5)
    ads = {(ad["ClusterId"], ad["ProcId"]): comparable(ad) for ad in condor.jobs(mine)}
    condor.run("condor_rm", "-constraint", mine)
    differences = set()
    for name, grouped, lone in twins:
        for attribute in ads[grouped].keys() | ads[lone].keys():
            if ads[grouped].get(attribute) != ads[lone].get(attribute):
                differences.add((name, attribute))
    return differences, apart


@pytest.fixture
def own_pool(folder, bindings):
    with WorkerPool(bindings=bindings, workers=1) as pool:
        yield pool


def test_commands_that_are_listed_as_safe_are_built_late_unchanged(condor, own_pool):
    """Each listed command has a sample, but for one that needs a real proxy."""
    pairs = {word: pair_with(word) for word in SAFE_LATE}
    sampled = {name.replace("_", "") for jobs in pairs.values() for name in jobs[0]}
    assert {name.replace("_", "") for name in late.INDEPENDENT} - sampled == {"x509userproxy"}
    assert differences_when_late(condor, own_pool, pairs) == (set(), [])


@pytest.mark.parametrize(
    "command",
    [
        "periodic_vacate=false",
        "retry_request_memory=64GB,128GB",
        "project_name=p;batch_name=$(project_name)",
    ],
)
def test_a_command_is_built_late_only_if_the_bindings_know_it(condor, own_pool, command):
    """Bindings know a command if it adds an attribute to a lone job."""
    plain = own_pool.submit(pair_with("hold=false")[0]).result().clusterad()
    lone = own_pool.submit(pair_with(command)[0]).result().clusterad()
    is_known = not set(lone) <= set(plain)
    first, _ = (future.result() for future in own_pool.submit_many(pair_with(command), max_idle=1))
    (ad,) = wait_for(lambda: condor.jobs(f"ClusterId == {first.cluster} && ProcId == 0"))
    assert ("JobMaterializeDigestFile" in ad) == is_known


def test_what_a_schedd_would_build_wrongly_is_not_left_to_it(condor, own_pool):
    """It works these out only once, overwrites them, or derives Requirements from them."""
    pairs = {word: pair_with(word) for word in UNSAFE_LATE}
    for name, values in {
        "+EncryptExecuteDirectory": (True, False),
        "+PreserveRelativePaths": (True, False),
        "+ShouldTransferFiles": ('"YES"', '"NO"'),
    }.items():
        pairs[name] = [{"executable": "/bin/echo", name: value} for value in values]
    differences, _ = differences_when_late(condor, own_pool, pairs)
    assert differences == set()


def test_a_dependent_command_splits_only_by_what_it_depends_on(condor, own_pool):
    """Jobs that ask for the same memory are still built late."""
    pairs = {
        "retry": pair_with("retry_request_memory_increase=RequestMemory*2", request_memory="1GB"),
        "env": pair_with("env=Z=1", environment='"A=1"'),
        "shell": pair_with("shell=ls", arguments="a"),
        "override": pair_with("+JobPrio=5", priority=1),
    }
    assert differences_when_late(condor, own_pool, pairs) == (set(), [])


def test_an_unknown_command_is_not_left_to_the_schedd(condor, own_pool):
    """It may be one of a later release. Its jobs are grouped, but built at once."""
    jobs = pair_with("command_of_a_later_release=1")
    assert differences_when_late(condor, own_pool, {"later": jobs}) == (set(), [])
    first, _ = (future.result() for future in own_pool.submit_many(jobs, max_idle=1))
    ads = condor.jobs(f"ClusterId == {first.cluster}", ["JobMaterializeDigestFile"])
    assert [ad.get("JobMaterializeDigestFile") for ad in ads] == [None, None]


@pytest.mark.v2
@pytest.mark.parametrize("bindings", ["htcondor2"], indirect=True)
@pytest.mark.parametrize("word", ["transfer_common_input=a", '+CommonInputFiles="a"'])
def test_jobs_with_common_files_are_built_despite_max_idle(condor, own_pool, word):
    """A schedd of 25.14 would never build them."""
    futures = own_pool.submit_many(pair_with(word), max_idle=10)
    mine = f"ClusterId >= {futures[0].result().cluster}"
    wait_for(lambda: len(condor.jobs(mine, ["ProcId"])) == 2, 10)
