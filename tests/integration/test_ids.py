"""An id reaches its job and no other: on any schedd, and however often its number is reused."""

import contextlib
import copy
import json
import pickle
import random

import pytest

from condor_isolate import JobId, OutcomeUnknown, WorkerPool
from condor_isolate.testing import LocalCondor
from support import run_program, wait_for
from support.schedds import two_schedds
from support.settling import bare_submit

WRAPPING = {"SCHEDD_CLUSTER_MAXIMUM_VALUE": 4}


def held(name, **more):
    return {"executable": "/bin/true", "hold": "true", "MY.Name": f'"{name}"', **more}


def names(condor):
    return sorted(ad["Name"] for ad in condor.jobs("JobStatus != 3", ["Name"]))


def clear(condor):
    condor.run("condor_rm", "-constraint", "true")
    wait_for(lambda: not condor.jobs(), interval=0.05)


@pytest.fixture
def schedds():
    with two_schedds(WRAPPING) as (near, far):
        wait_for(lambda: far.schedd_name in near.run("condor_status", "-schedd", "-af", "Name"))
        yield near, far


@pytest.fixture
def pool(schedds, bindings):
    with WorkerPool(env=schedds[0].env, bindings=bindings, timeout=60) as pool:
        yield pool


def test_a_result_leads_to_its_own_schedd(schedds, pool):
    """The local schedd has a job with the same number, which no call reads or changes."""
    near, far = schedds
    local = pool.submit(held("local")).result()
    mine = pool.submit(held("mine"), schedd=far.schedd_name).result()
    assert (mine.cluster(), mine.schedd) == (local.cluster(), far.schedd_name)
    assert local.schedd == near.schedd_name

    [state] = pool.status(mine).result()
    assert (state.ad["Name"], state.id.schedd) == ("mine", far.schedd_name)
    assert pool.wait(mine)[0].result().ad["Name"] == "mine"
    assert pool.edit(state.id, "Name", '"edited"').result() == 1
    stored = JobId(*state.id, schedd=state.id.schedd)
    assert [ad["Name"] for ad in pool.query([stored, local], ["Name"]).result()] == [
        "edited",
        "local",
    ]
    assert pool.act("Remove", mine).result()["TotalSuccess"] == 1
    wait_for(lambda: not far.jobs())
    assert [ad["Name"] for ad in pool.history(mine, ["Name"]).result()] == ["edited"]
    assert names(near) == ["local"]


def test_schedd_must_be_that_of_the_id(schedds, pool):
    """It may be given by its name, its ad or its bare address."""
    near, far = schedds
    pool.submit(held("local")).result()
    mine = pool.submit(held("mine"), schedd=far.schedd_name).result()
    ads = {each: pool.locate("Schedd", each.schedd_name).result() for each in schedds}

    def address(condor):
        return {name: ads[condor][name] for name in ("MyAddress", "CondorVersion")}

    for same in (far.schedd_name, far.schedd_name.upper(), ads[far], address(far)):
        assert pool.status(mine, schedd=same).result()[0].ad["Name"] == "mine"
    for other in (near.schedd_name, ads[near], address(near)):
        with pytest.raises(ValueError, match=far.schedd_name):
            pool.act("Remove", mine, schedd=other).result()
    assert (names(near), names(far)) == (["local"], ["mine"])


def test_a_job_that_is_named_twice_is_met_once(schedds, pool):
    """Its result, its bare id and an id with its schedd's name all lead to one schedd."""
    result = pool.submit(held("one")).result()
    ids = [result, "1.0", JobId(1, 0, schedd=result.schedd)]
    assert len(pool.query(ids).result()) == 1
    assert pool.act("Release", ids).result()["TotalSuccess"] == 1


def test_a_change_that_fails_on_the_second_schedd_says_so(schedds, pool):
    """A plain error would mean that nothing took effect."""
    near, far = schedds
    here = pool.submit(held("here")).result()
    there = pool.submit(held("there"), schedd=far.schedd_name).result()
    late = pool.submit({"executable": "/bin/true", "max_idle": 1}, count=9, schedd=far.schedd_name)
    one_of_the_unbuilt = pool.status(late.result()).result()[-1].id
    with pytest.raises(OutcomeUnknown, match="local schedd took effect"):
        pool.edit([here, there, one_of_the_unbuilt], "Name", '"edited"').result()
    assert names(near) == ["edited"]
    assert not far.jobs('Name == "edited"')


def test_an_edit_passes_over_a_schedd_whose_jobs_are_gone(schedds, pool):
    near, far = schedds
    here = pool.submit(held("here")).result()
    there = pool.submit(held("there"), schedd=far.schedd_name).result()
    clear(far)
    for name, jobs in (("first", [here, there]), ("second", [there, here])):
        assert pool.edit(jobs, "Name", f'"{name}"').result() == 1
        assert names(near) == [name]
    clear(near)
    with pytest.raises(Exception, match="Unable to edit"):
        pool.edit([here, there], "Name", '"third"').result()


@pytest.mark.any_daemons
def test_an_id_reaches_its_job_from_a_pool_with_another_local_schedd():
    """The two schedds have one name, and no collector knows both."""
    with contextlib.ExitStack() as stack:
        config = {"SCHEDD_NAME": "ap@localhost"}
        first, second = (stack.enter_context(LocalCondor(config=config)) for _ in range(2))
        with WorkerPool(env=first.env) as pool:
            stored = pickle.dumps(pool.submit(held("first")).result())
        with WorkerPool(env=second.env) as pool:
            pool.submit(held("second")).result()
            assert pool.act("Remove", pickle.loads(stored)).result()["TotalSuccess"] == 1
        assert (names(first), names(second)) == ([], ["second"])


@pytest.mark.any_daemons
def test_the_local_schedd_is_known_by_its_own_name(private_condor):
    """A client whose settings lack the schedd's name would guess it from its own host name."""
    condor = private_condor()
    with WorkerPool(config={"SCHEDD_NAME": "guess@localhost"}) as pool:
        result = pool.submit(held("one")).result()
        assert result.schedd == condor.schedd_name
        assert pool.status(result, schedd=condor.schedd_name).result()[0].state == "held"


@pytest.mark.parametrize("store", [False, True], ids=["no store", "store"])
def test_the_ids_of_a_key_do_not_reach_a_later_job(private_condor, tmp_path, store):
    """The later job waits for its files, so a repeated spool could send it the wrong ones."""
    condor = private_condor(config={"SCHEDD_CLUSTER_MAXIMUM_VALUE": 2})
    with WorkerPool(key_store=tmp_path / "keys" if store else None) as pool:
        pool.submit(held("old"), key="order").result()
        pool.submit(held("between")).result()
        clear(condor)
        assert pool.submit(held("new")).result().cluster() == 1

        again = pool.submit(held("old"), key="order").result()
        ids = [again, *pool.find("order").result()]
        assert again.clusterad().get("Name") != "new"
        assert [state.ad["Name"] for state in pool.status(ids).result()] == ["old", "old"]
        assert pool.act("Remove", ids[1]).result()["TotalNotFound"] == 1
        assert names(condor) == ["new"]


def test_the_id_in_a_state_remembers_the_job_of_another_tool(private_condor):
    """Such a job has none of our attributes."""
    condor = private_condor(config={"SCHEDD_CLUSTER_MAXIMUM_VALUE": 2})
    file = condor.work_dir / "job.sub"
    file.write_text('executable = /bin/true\nhold = true\n+Name = "old"\nqueue\n')
    condor.run("condor_submit", file)
    with WorkerPool() as pool:
        [old] = pool.status("1.0").result()
        pool.submit(held("between")).result()
        clear(condor)
        assert pool.submit(held("new")).result().cluster() == 1
        states = pool.status([old.id, "1.0"]).result()
        assert [state.ad["Name"] for state in states] == ["old", "new"]


@pytest.mark.any_daemons
def test_ids_keep_their_job_through_call_and_from_the_drop_in(schedds, monkeypatch):
    near, far = schedds
    monkeypatch.setenv("CONDOR_CONFIG", str(near.config_file))
    with WorkerPool() as pool:
        pool.submit(held("local")).result()
        mine = pool.submit(held("mine"), schedd=far.schedd_name).result()
        given = [mine, pool.status(mine).result()[0].id]
        returned = pool.call(list, [given]).result()
        assert [state.ad["Name"] for state in pool.status(returned).result()] == ["mine"] * 2
    program = """
        import sys
        from condor_isolate import WorkerPool, htcondor2 as htcondor
        ad = htcondor.Collector().locate(htcondor.DaemonType.Schedd, sys.argv[1])
        job = htcondor.Submit({"executable": "/bin/true", "hold": "true", "MY.Name": '"drop-in"'})
        result = htcondor.Schedd(ad).submit(job, 1)
        with WorkerPool() as pool:
            print(pool.status(result).result()[0].ad["Name"])
    """
    assert run_program(program, far.schedd_name).stdout == "drop-in\n"


@pytest.mark.any_daemons
def test_an_id_is_still_its_two_numbers():
    bare, here, there = JobId(12, 0), JobId(12, 0, schedd="ap1"), JobId(12, 0, schedd="ap2")
    assert (bare.schedd, here.schedd) == (None, "ap1")
    assert bare == here == (12, 0) == there and here == JobId(12, 0, schedd="AP1")
    assert here != there and len({here, there}) == 2 and {here: 1}[12, 0] == 1
    assert here < JobId(12, 1, schedd="ap0") and here != JobId(12, 1, schedd="ap1")
    assert (str(here), json.dumps(here), [*here]) == ("12.0", "[12, 0]", [12, 0])
    assert repr(here) == "JobId(cluster=12, proc=0)"
    copies = [copy.copy(here), copy.deepcopy(here), here._replace(proc=0)]
    copies += [pickle.loads(pickle.dumps(here, protocol)) for protocol in range(6)]
    assert {each.schedd for each in copies} == {"ap1"}


@pytest.mark.any_daemons
def test_history_of_more_clusters_than_one_constraint_holds(private_condor):
    """Then the worker chooses among the records itself, and must heed the marks too."""
    condor = private_condor(config={"SCHEDD_CLUSTER_MAXIMUM_VALUE": 600})
    with WorkerPool() as pool:
        rounds = {}
        for name in ("old", "new"):
            futures = [pool.submit(held(name)) for _ in range(600)]
            rounds[name] = [future.result() for future in futures]
            clear(condor)
        for name, results in rounds.items():
            ads = pool.history(results, ["Name"]).result()
            assert [ad["Name"] for ad in ads] == [name] * 600


class Model:
    """Random calls on ids of two schedds, beside what each job's state must then be."""

    def __init__(self, pool, schedds, seed):
        self.pool = pool
        self.schedds = schedds
        self.random = random.Random(seed)
        self.ids = {}  # by the job's name
        self.homes = {}
        self.last_number = dict.fromkeys(schedds, 0)
        self.states = {}
        self.notes = {}

    def submit(self):
        condor = self.random.choice(self.schedds)
        # The schedd refuses a submit while the number that is next in turn is taken.
        number = self.last_number[condor] % WRAPPING["SCHEDD_CLUSTER_MAXIMUM_VALUE"] + 1
        self.last_number[condor] = number
        here = [name for name in self.live(self.ids) if self.homes[name] is condor]
        if in_the_way := [name for name in here if self.ids[name].cluster == number]:
            self.remove(in_the_way)
        ways = [condor.schedd_name, self.pool.locate("Schedd", condor.schedd_name).result()]
        if condor is self.schedds[0]:
            ways.append(None)
        new = [f"job{len(self.ids) + n}" for n in range(2)]
        options = {"schedd": self.random.choice(ways), "key": self.random.choice([None, new[0]])}
        if self.random.random() < 0.5:
            ids = [each.result() for each in self.pool.submit_many(map(held, new), **options)]
        else:
            result = self.pool.submit(held("$(Item)"), itemdata=new, **options).result()
            ids = [state.id for state in self.pool.status(self.stored(result)).result()]
        if options["key"] and self.random.random() < 0.5:
            ids = self.pool.find(options["key"], schedd=options["schedd"]).result()
        for name, job in zip(new, ids):
            self.ids[name] = job
            self.homes[name] = condor
            self.states[name] = "held"
            self.notes[name] = None

    def stored(self, value):
        return pickle.loads(pickle.dumps(value)) if self.random.random() < 0.5 else value

    def live(self, chosen):
        return [name for name in chosen if self.states[name] != "removed"]

    def given(self, chosen):
        return self.stored([self.ids[name] for name in chosen])

    def remove(self, chosen):
        counts = self.pool.act("Remove", self.given(chosen)).result()
        assert counts["TotalSuccess"] == len(self.live(chosen))
        self.states.update(dict.fromkeys(chosen, "removed"))
        wait_for(lambda: not any(each.jobs("JobStatus == 3") for each in self.schedds))

    def release(self, chosen):
        self.pool.act("Release", self.given(chosen)).result()
        self.states.update(dict.fromkeys(self.live(chosen), "idle"))

    def hold(self, chosen):
        self.pool.act("Hold", self.given(chosen)).result()
        self.states.update(dict.fromkeys(self.live(chosen), "held"))

    def edit(self, chosen):
        note = self.random.randrange(10**6)
        for name in chosen:
            error = self.pool.edit(self.given([name]), "Note", note).exception()
            if self.states[name] != "removed":
                assert error is None
                self.notes[name] = note

    def status(self, chosen):
        states = self.pool.status(self.given(chosen)).result()
        assert [(s.ad["Name"], s.state) for s in states] == [(n, self.states[n]) for n in chosen]
        self.ids.update(zip(chosen, (self.stored(state).id for state in states)))

    def wait(self, chosen):
        chosen = [name for name in chosen if self.states[name] != "idle"]
        states = [future.result() for future in self.pool.wait(self.given(chosen))]
        assert [(s.ad["Name"], s.state) for s in states] == [(n, self.states[n]) for n in chosen]

    def query(self, chosen):
        ads = self.pool.query(self.given(chosen), ["Name"]).result()
        assert sorted(ad["Name"] for ad in ads) == sorted(self.live(chosen))

    def history(self, chosen):
        ads = self.pool.history(self.given(chosen), ["Name"]).result()
        assert sorted(ad["Name"] for ad in ads) == sorted(set(chosen) - set(self.live(chosen)))

    def check_queues(self):
        """Judge by HTCondor's own tools."""
        for condor in self.schedds:
            ads = condor.jobs("true", ["Name", "JobStatus", "Note"])
            found = {ad["Name"]: (ad["JobStatus"], ad.get("Note")) for ad in ads}
            assert found == {
                name: ({"idle": 1, "held": 5}[self.states[name]], self.notes[name])
                for name in self.live(self.ids)
                if self.homes[name] is condor
            }


@pytest.mark.parametrize("seed", [1, 2])
def test_no_call_reads_or_changes_another_job(schedds, pool, seed):
    model = Model(pool, schedds, seed)
    calls = [model.remove, model.release, model.hold, model.edit]
    calls += [model.status, model.wait, model.query, model.history]
    for _ in range(4):
        for call in model.random.sample(calls, len(calls)):
            model.submit()
            call(model.random.sample(sorted(model.ids), min(len(model.ids), 5)))
            model.check_queues()
    for condor in schedds:
        numbers = [tuple(job) for name, job in model.ids.items() if model.homes[name] is condor]
        assert len(set(numbers)) < len(numbers), "the numbers did not wrap"


def test_spool_and_retrieve_reach_their_own_job(bindings, tmp_path):
    """Each schedd has a job 1.0 that waits for its input. One had an earlier job 1.0 too."""
    with two_schedds({"SCHEDD_CLUSTER_MAXIMUM_VALUE": 2}) as (near, far):
        wait_for(lambda: far.schedd_name in near.run("condor_status", "-schedd", "-af", "Name"))
        with WorkerPool(env=near.env, bindings=bindings) as pool:
            old = pool.submit(held("old"), schedd=far.schedd_name).result()
            pool.submit(held("between"), schedd=far.schedd_name).result()
            clear(far)
            ids = {}
            for condor, name in ((near, "near"), (far, "far")):
                folder = condor.work_dir
                (folder / "input").write_text(name)
                job = held(name, hold="false", initialdir=str(folder), transfer_input_files="input")
                job["transfer_output_files"] = "input"
                location = dict(pool.locate("Schedd", condor.schedd_name).result())
                pool.call(bare_submit, [location, job, True]).result()
                ids[name] = pool.status("1.0", schedd=condor.schedd_name).result()[0].id

            def waiting():
                return [len(each.jobs("HoldReasonCode =?= 16")) for each in (near, far)]

            with pytest.raises(RuntimeError, match="removed before its files arrived"):
                pool.spool(old).result()
            assert waiting() == [1, 1]
            pool.spool(pickle.loads(pickle.dumps(ids["far"]))).result()
            wait_for(lambda: waiting() == [1, 0])

            output = far.work_dir / "input"
            output.unlink()
            pool.retrieve(old).exception()
            assert not output.exists()
            pool.retrieve(ids["far"]).result()
            assert output.read_text() == "far"
