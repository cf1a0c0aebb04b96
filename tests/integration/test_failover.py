"""A list of schedds: jobs go to the first that answers, and a key is queued on only one."""

import concurrent.futures
import contextlib
import os
import signal
import socket
import time
from unittest import mock

import prometheus_client
import pytest

from condor_isolate import (
    CallTimeout,
    Credentials,
    CredentialsError,
    OutcomeUnknown,
    ScheddUnavailable,
    WorkerPool,
)
from condor_isolate._keys.exactly_once import Submitter
from condor_isolate._keys.failover import Failover
from condor_isolate.prometheus import PoolCollector
from condor_isolate.testing import LocalCondor
from support import alive, relay, stopped, wait_for
from support.kerberos import Kdc
from support.postgres import Postgres
from support.relay import Relay
from support.schedds import two_schedds
from support.scitokens import Issuer
from support.settling import finish, ids, ids_of, job


@pytest.fixture(scope="module")
def schedds():
    with two_schedds() as both:
        yield both


@pytest.fixture
def names(schedds, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", str(schedds[0].config_file))
    monkeypatch.chdir(schedds[0].work_dir)
    return [each.schedd_name for each in schedds]


@pytest.fixture
def dead():
    """The location of a schedd that refuses connections."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield {"Name": "dead@localhost", "MyAddress": f"<127.0.0.1:{unused.getsockname()[1]}>"}


def counts(schedds, tag):
    return [len(ids(each, tag)) for each in schedds]


def outage_from(link, moment):
    """Cut the link at that moment, and keep it down until the result's `times` is set to 0."""
    outage = link.at(lambda message: True, relay.cut, times=0)
    link.at(moment, lambda: setattr(outage, "times", 10**6), relay.cut)
    return outage


def test_a_frozen_schedd_is_passed_over_until_it_is_the_last_hope(schedds, names, bindings, tag):
    with WorkerPool(bindings=bindings) as pool:
        assert pool.submit(job(tag), schedd=names).result().schedd == names[0]
        with stopped(schedds[0].pid()):
            futures = [pool.submit(job(tag), schedd=names) for _ in range(5)]
            assert {request.daemon for request in pool.requests()} == {
                f"schedds {', '.join(names)}"
            }
            assert {future.result(60).schedd for future in futures} == {names[1]}
        many = pool.submit_many([job(tag), job(tag, executable="/bin/false")], schedd=names)
        assert {future.result().schedd for future in many} == {names[1]}
        with stopped(schedds[1].pid()):
            assert pool.submit(job(tag), schedd=names).result(60).schedd == names[0]
        stats = pool.stats()
        registry = prometheus_client.CollectorRegistry()
        registry.register(PoolCollector(pool))
        labels = {"daemon": f"schedd {names[0]}"}
        assert registry.get_sample_value("condor_isolate_passed_over_total", labels) == 6
    assert stats["by_daemon"][f"schedd {names[1]}"]["completed"] == 6 and stats["crashes"] == 0
    assert counts(schedds, tag) == [2, 7]


@pytest.mark.once
def test_bad_lists(schedds, names, dead, tag):
    with WorkerPool(retry_for=0) as pool:
        with pytest.raises(ValueError, match="empty list"):
            pool.submit(job(tag), schedd=[])
        with pytest.raises(TypeError, match="take a list of schedds"):
            pool.query(schedd=names)
        error = pool.submit(job(tag), schedd=[dead, "nobody@localhost"]).exception()
        assert isinstance(error, ScheddUnavailable)
        assert "Failed to" in error.reasons["dead@localhost"]
        assert "Unable to locate" in error.reasons["nobody@localhost"]
        assert all(reason in str(error) for reason in error.reasons.values())
        with pytest.raises(ValueError, match="no items"):  # A mistake is no reason to move on.
            pool.submit("executable = /bin/true\nqueue x matching *.none", schedd=names).result()
    with WorkerPool() as pool, pytest.raises(CallTimeout, match="dead@localhost: Failed"):
        pool.submit(job(tag), schedd=[dead], timeout=3).result()
    assert counts(schedds, tag) == [0, 0]


@pytest.mark.once
def test_without_a_store_every_schedd_is_asked_for_a_key(schedds, names, dead, tag):
    with WorkerPool(config={"ISOLATE_STATE_HOME": schedds[1].work_dir}) as elsewhere:
        first = elsewhere.submit(job(tag), key=tag, schedd=names[1]).result()
    with WorkerPool(retry_for=0) as pool:
        for listed in (names, names[::-1], [dead, *names]):
            again = pool.submit(job(tag), key=tag, schedd=listed).result()
            assert (again.schedd, ids_of(again)) == (names[1], ids_of(first))
            assert [each.schedd for each in pool.find(tag, schedd=listed).result()] == [names[1]]
        with pytest.raises(ScheddUnavailable, match=r"(?s)dead@localhost: .*key_store="):
            pool.submit(job(tag), key=f"{tag} new", schedd=[*names, dead]).result()
        assert pool.find(f"{tag} new", schedd=names).result() == []
    assert counts(schedds, tag) == [0, 1]


@pytest.mark.once
def test_a_store_answers_for_a_home_that_is_down(schedds, names, dead, tmp_path, tag):
    jobs = [job(tag), job(tag, executable="/bin/false")]
    with WorkerPool() as before_the_store:
        old = before_the_store.submit(job(tag), key=f"{tag} old", schedd=names[1]).result()
    with WorkerPool(key_store=tmp_path / "keys.db", retry_for=0) as pool:

        def submit_all(listed):
            single = pool.submit(job(tag), key=tag, schedd=listed).result()
            many = [each.result() for each in pool.submit_many(jobs, key=f"{tag}s", schedd=listed)]
            assert pool.find(f"{tag}s", schedd=listed).result() == many
            return single.schedd, ids_of(single), many

        assert ids_of(pool.submit(job(tag), key=f"{tag} old", schedd=names).result()) == ids_of(old)
        first = submit_all([dead, *names])
        assert first[0] == names[0] and submit_all(names[::-1]) == first
        with stopped(schedds[0].pid()):
            assert submit_all(names[::-1]) == first
            assert pool.submit(job(tag), key=f"{tag} new", schedd=names).result().schedd == names[1]
        # An address of the same machine would be taken for one from before a restart.
        unreachable = {"Name": names[0], "MyAddress": dead["MyAddress"].replace(".1:", ".2:")}
        grown = pool.submit_many([*jobs, job(tag)], key=f"{tag}s", schedd=[names[1], unreachable])
        assert [each.result() for each in grown[:2]] == first[2]
        assert grown[2].exception() is not None
    assert counts(schedds, tag) == [3, 2]


@pytest.mark.any_daemons
@pytest.mark.parametrize("store", [None, "sqlite", "postgresql"])
def test_rivals_with_opposite_lists_queue_each_key_once(schedds, names, store, tmp_path, tag):
    with contextlib.ExitStack() as stack:
        place = store and tmp_path / "keys.db"
        if store == "postgresql":
            place = stack.enter_context(Postgres()).url()
        pools = [stack.enter_context(WorkerPool(key_store=place)) for _ in range(2)]
        answers = []
        for number in range(15):
            rivals = [
                pool.submit(job(tag), key=f"{tag} {number}", schedd=listed)
                for pool, listed in zip(pools, (names, names[::-1]))
            ]
            concurrent.futures.wait(rivals)
            answers.append({(each.result().schedd, each.result().cluster()) for each in rivals})
    assert {len(each) for each in answers} == {1} and sum(counts(schedds, tag)) == 15


@pytest.mark.once
def test_a_submit_moves_on_if_its_schedd_fails_before_the_commit(schedds, names, tag):
    with Relay(schedds[0]) as link, WorkerPool() as pool:
        cut = link.at(relay.start_of("submit"), relay.cut, times=100)
        result = pool.submit(job(tag), schedd=[link.location, names[1]]).result(50)
        assert cut.fired and result.schedd == names[1]
    assert counts(schedds, tag) == [0, 1]


@pytest.mark.once
@pytest.mark.parametrize("keyed", [False, True])
def test_a_submit_in_doubt_stays_where_it_is(schedds, names, keyed, tmp_path, tag):
    key = tag if keyed else None
    options = {"settle_for": 0.5, "retry_for": 0, "key_store": tmp_path / "keys.db"}
    with Relay(schedds[0]) as link, WorkerPool(**options) as pool:
        outage = outage_from(link, relay.commit_reply)
        with pytest.raises(OutcomeUnknown) as caught:
            pool.submit(job(tag), key=key, schedd=[link.location, names[1]]).result()
        listed = [names[1], link.location]
        for again in filter(None, [caught.value.key, key]):
            error = pool.submit(job(tag), key=again, schedd=listed).exception()
            assert isinstance(error, (OutcomeUnknown, ScheddUnavailable))
        outage.times = 0
    finish(schedds[0], tag)
    with WorkerPool(key_store=tmp_path / "keys.db") as pool:
        result = pool.submit(job(tag), key=caught.value.key, schedd=names[::-1]).result()
        assert result.schedd == names[0]
        again = pool.submit(job(tag), key=caught.value.key, schedd=names[1:]).result()
        assert (again.schedd, again.cluster()) == (names[0], result.cluster())
    assert counts(schedds, tag) == [1, 0]


def key_in_doubt(link, moment, tag, home):
    """The key of a submit whose link was cut at that moment. The link stays down."""
    outage = outage_from(link, moment)
    with WorkerPool(settle_for=0.5, retry_for=0, config={"ISOLATE_STATE_HOME": home}) as pool:
        with pytest.raises(OutcomeUnknown) as caught:
            pool.submit(job(tag), key=tag, schedd=[link.location]).result()
    return caught.value.key, outage


@pytest.mark.once
@pytest.mark.parametrize("store", [None, "keys.db"])
@pytest.mark.parametrize("committed", [True, False])
def test_it_is_settled_there_though_another_machine_has_used_its_key(
    schedds, names, committed, store, tmp_path, tag
):
    """Its own jobs come first. Only if it queued none does it get those of the other machine."""
    moment = relay.commit_reply if committed else relay.commit
    with Relay(schedds[0]) as link:
        key, outage = key_in_doubt(link, moment, tag, tmp_path / "first")
        with WorkerPool(config={"ISOLATE_STATE_HOME": tmp_path / "second"}) as elsewhere:
            elsewhere.submit(job(tag), key=tag, schedd=names[1]).result()
        listed = [names[1], link.location]
        options = {"retry_for": 0, "key_store": store and tmp_path / store}
        with WorkerPool(**options) as pool, pytest.raises(OutcomeUnknown):
            pool.submit(job(tag), key=key, schedd=listed).result()
        outage.times = 0
        with WorkerPool(**options) as pool:
            result = pool.submit(job(tag), key=key, schedd=listed).result()
    home = schedds[0 if committed else 1]
    assert (result.schedd, ids_of(result)) == (home.schedd_name, ids(home, tag))
    assert counts(schedds, tag) == [int(committed), 1]


def two_clusters(tag):
    return [job(tag), job(tag, universe="local")]


@pytest.mark.once
@pytest.mark.parametrize("store", [None, "keys.db"])
def test_a_retry_adds_nothing_to_a_campaign_that_another_schedd_has_too(
    schedds, names, store, tmp_path, tag
):
    with Relay(schedds[0]) as link:
        outage = outage_from(link, relay.commit_reply)
        home = {"ISOLATE_STATE_HOME": tmp_path / "first"}
        with WorkerPool(settle_for=0.5, retry_for=0, config=home) as pool:
            futures = pool.submit_many(two_clusters(tag), key=tag, schedd=[link.location])
            key = futures[0].exception().key
            assert futures[1].exception()
        with WorkerPool(config={"ISOLATE_STATE_HOME": tmp_path / "second"}) as elsewhere:
            for future in elsewhere.submit_many(two_clusters(tag), key=tag, schedd=names[1]):
                future.result()
        assert counts(schedds, tag) == [1, 2]
        outage.times = 0
        with WorkerPool(key_store=store and tmp_path / store) as pool:
            listed = [names[1], link.location]
            first, second = pool.submit_many(two_clusters(tag), key=key, schedd=listed)
            assert (first.result().schedd, [first.result()]) == (names[0], ids(schedds[0], tag))
            with pytest.raises(OutcomeUnknown, match="on two schedds"):
                second.result()
    assert counts(schedds, tag) == [1, 2]


@pytest.mark.once
def test_a_look_that_fails_gives_no_ids_from_the_look_before(schedds, names, monkeypatch, tag):
    """The first look is rejected, as it is if the user changes meanwhile."""

    def fail(submitter, every):
        raise submitter.unknown("could not be looked up")
        yield

    def reject(failover, clusters):
        assert clusters
        monkeypatch.setattr(Submitter, "_earlier_here", fail)
        return False

    with WorkerPool() as pool:
        pool.submit_many([job(tag)], key=tag, schedd=names)[0].result()
        monkeypatch.setattr(Failover, "confirm_choice", reject)
        with pytest.raises(OutcomeUnknown, match="could not be looked up"):
            pool.submit_many([job(tag)], key=tag, schedd=names)[0].result()
    assert counts(schedds, tag) == [1, 0]


@pytest.mark.once
def test_a_retry_that_follows_its_key_gives_no_definite_error(schedds, names, tmp_path, tag):
    """The key's jobs are on the second schedd, which stalls once the retry has settled."""
    with Relay(schedds[0]) as first:
        key, outage = key_in_doubt(first, relay.commit, tag, tmp_path)
        outage.times = 0
        listed = [names[1], first.location]
        with WorkerPool(config={"ISOLATE_STATE_HOME": tmp_path}) as pool:
            queued = pool.submit(job(tag), key=tag, schedd=listed).result()
            with contextlib.ExitStack() as stall:
                earlier_here = Submitter._earlier_here

                def stall_the_second(submitter, every):
                    if submitter.schedd.name == names[1]:
                        stall.enter_context(stopped(schedds[1].pid()))
                    return earlier_here(submitter, every)

                stall.enter_context(mock.patch.object(Submitter, "_earlier_here", stall_the_second))
                error = pool.submit(job(tag), key=key, schedd=listed, timeout=8).exception()
            assert isinstance(error, OutcomeUnknown) and names[1] in str(error)
            assert error.key == key
            assert ids_of(pool.submit(job(tag), key=key, schedd=listed).result()) == ids_of(queued)
    assert counts(schedds, tag) == [0, 1]


@pytest.mark.once
def test_requests_say_which_schedd_was_chosen(schedds, names, dead, tag):
    with Relay(schedds[1]) as link, WorkerPool() as pool:
        seen = []
        link.at(relay.commit, lambda: seen.extend(pool.requests()))
        pool.submit(job(tag), schedd=[dead, link.location]).result()
        wait_for(lambda: seen)
    assert [request.daemon for request in seen] == [f"schedd {names[1]}"]


@pytest.mark.once
def test_a_schedd_is_known_by_its_own_name(schedds, names, tmp_path, tag):
    with Relay(schedds[1]) as link, WorkerPool(key_store=tmp_path / "keys.db") as pool:
        nickname = {**link.location, "Name": "nickname"}
        for key in (f"{tag} first", tag):
            first = pool.submit(job(tag), key=key, schedd=[nickname, names[0]]).result()
        again = pool.submit(job(tag), key=tag, schedd=[names[0], nickname]).result()
    assert ids_of(again) == ids_of(first) and counts(schedds, tag) == [0, 2]


@pytest.mark.once
def test_a_key_on_a_schedd_that_was_reinstalled_since_we_last_looked(schedds, names, tmp_path, tag):
    settings = {"SCHEDD_NAME": f"{tag}@localhost"}
    store = tmp_path / "keys.db"
    with WorkerPool(key_store=store) as pool, WorkerPool(key_store=store) as rival:
        with LocalCondor(config=settings) as old, Relay(old) as link:
            pool.submit(job(tag), key=f"{tag} old", schedd=[link.location, names[0]]).result()
            later = int(time.time()) + 1
            wait_for(lambda: time.time() > later)
            with LocalCondor(config=settings) as new:
                old.stop()
                link.lead_to(new)
                first = rival.submit(job(tag), key=tag, schedd=link.location).result()
                again = pool.submit(job(tag), key=tag, schedd=[names[0], link.location]).result()
                assert ids_of(again) == ids_of(first) == ids(new, tag)
    assert counts(schedds, tag) == [0, 0]


@pytest.mark.once
@pytest.mark.parametrize("store", [None, "keys.db"])
def test_a_home_that_a_later_list_lacks(schedds, names, store, tmp_path, tag):
    """The collector drops a schedd that is down, so a list from it need not name a key's home."""
    with WorkerPool(key_store=store and tmp_path / store, retry_for=0) as pool:
        first = pool.submit(job(tag), key=tag, schedd=names[::-1]).result()
        with stopped(schedds[1].pid()):
            again = pool.submit(job(tag), key=tag, schedd=names[:1]).result()
        assert (again.schedd, ids_of(again)) == (names[1], ids_of(first))
        assert counts(schedds, tag) == [0, 1]
        pool.submit(job(tag), key=f"{tag} alone", schedd=names[1]).result()
        assert (
            pool.submit(job(tag), key=f"{tag} alone", schedd=names[:1]).result().schedd == names[0]
        )


@pytest.mark.any_daemons
def test_another_persons_key_on_a_schedd_that_is_down(tmp_path, tag):
    """Only that schedd can say that the two names are not one person's."""
    with Issuer() as issuer, two_schedds(issuer.settings) as both:
        names = [each.schedd_name for each in both]
        with WorkerPool(env=both[0].env, key_store=tmp_path / "keys.db", retry_for=0) as pool:

            def submit(person):
                credentials = Credentials(token=issuer.token(person))
                return pool.submit(
                    job(tag), key=tag, schedd=names, credentials=credentials
                ).result()

            assert submit("daemon").schedd == names[0]
            with stopped(both[0].pid()):
                assert submit("daemon").schedd == names[0]
                with pytest.raises(ScheddUnavailable, match="The key was used on that schedd"):
                    submit("bin")
            assert counts(both, tag) == [1, 0]
            submit("bin")
        assert sum(counts(both, tag)) == 2


@pytest.mark.any_daemons
@pytest.mark.parametrize("store", [None, "keys.db"])
def test_a_call_to_one_schedd_does_not_double_a_key_of_a_list(schedds, names, store, tmp_path, tag):
    with WorkerPool(key_store=store and tmp_path / store) as pool:
        first = pool.submit(job(tag), key=tag, schedd=names[::-1]).result()
        for call in (pool.submit(job(tag), key=tag), pool.find(tag, schedd=names[0])):
            with pytest.raises(ValueError, match=f'went to schedd "{names[1]}"'):
                call.result()
        assert ids_of(pool.submit(job(tag), key=tag, schedd=names[1]).result()) == ids_of(first)
    assert counts(schedds, tag) == [0, 1]


@pytest.mark.any_daemons
def test_nor_if_that_schedd_has_another_name_for_the_caller(tmp_path, tag):
    with two_schedds(of_second={"UID_DOMAIN": "other.example"}) as both:
        names = [each.schedd_name for each in both]
        for store in (None, tmp_path / "keys.db"):
            key = f"{tag} {store}"
            with WorkerPool(env=both[0].env, key_store=store) as pool:
                pool.submit(job(tag), key=key, schedd=names[::-1]).result()
                with pytest.raises(ValueError, match=f'went to schedd "{names[1]}"'):
                    pool.submit(job(tag), key=key).result()
        assert counts(both, tag) == [0, 2]


@pytest.mark.any_daemons
def test_a_home_that_a_list_has_found_counts_for_later_lists(schedds, names, tmp_path, tag):
    with WorkerPool() as pool:
        pool.submit(job(tag), key=tag, schedd=names[::-1]).result()
    with WorkerPool(key_store=tmp_path / "keys.db") as pool:
        for listed in (names, names[:1]):
            assert pool.submit(job(tag), key=tag, schedd=listed).result().schedd == names[1]
    assert counts(schedds, tag) == [0, 1]


@pytest.mark.any_daemons
def test_so_does_one_that_it_has_found_while_that_was_down(schedds, names, tmp_path, tag):
    with WorkerPool(key_store=tmp_path / "keys.db", retry_for=0) as pool:
        pool.submit(job(tag), key=tag, schedd=names[1]).result()
        with stopped(schedds[1].pid()):
            for listed in (names, names[:1]):
                assert pool.submit(job(tag), key=tag, schedd=listed).result().schedd == names[1]
    assert counts(schedds, tag) == [0, 1]


@pytest.mark.once
def test_a_location_ad_from_before_a_restart(tag):
    with LocalCondor(config={"MASTER_BACKOFF_CONSTANT": 1, "MASTER_BACKOFF_FACTOR": 1}) as condor:
        with WorkerPool(env=condor.env) as pool:
            old = pool.locate("Schedd", condor.schedd_name).result()
        os.kill(pid := condor.pid(), signal.SIGKILL)
        wait_for(lambda: not alive(pid))
        condor.wait_ready()
        with WorkerPool(env=condor.env, retry_for=20) as pool:
            assert ids_of(pool.submit(job(tag), schedd=[old]).result()) == ids(condor, tag)


@pytest.fixture(scope="module")
def kerberos_schedds():
    """Two schedds, whose security sessions last a second, so that a `kinit` soon counts."""
    with Kdc(["daemon", "bin"]) as kdc:
        with two_schedds({**kdc.settings, "SEC_DEFAULT_SESSION_DURATION": 1}) as both:
            yield kdc, both


def kerberos_pool(kdc, both, **options):
    return WorkerPool(python=kdc.python(), env={**both[0].env, **kdc.env}, **options)


@pytest.mark.any_daemons
def test_a_campaign_does_not_move_on_as_someone_else(kerberos_schedds, tag):
    kdc, both = kerberos_schedds
    names = [each.schedd_name for each in both]
    jobs = [job(tag, executable=f"/bin/{n}", transfer_executable=False) for n in range(300)]
    kdc.kinit("daemon")
    with kerberos_pool(kdc, both) as pool:
        pool.submit_many(jobs[:1], key=tag, schedd=names[::-1])[0].result()
        futures = pool.submit_many(jobs, key=tag, schedd=names)
        futures[1].result()
        kdc.kinit("bin")
        assert isinstance(futures[-1].exception(120), CredentialsError)
    assert ids(both[0], tag) == []


@pytest.mark.any_daemons
def test_a_store_catches_up_again_after_a_kinit(kerberos_schedds, tmp_path, tag):
    kdc, both = kerberos_schedds
    names = [each.schedd_name for each in both]
    kdc.kinit("bin")
    with kerberos_pool(kdc, both) as pool:
        pool.submit(job(tag), key=tag, schedd=names[::-1]).result()
    kdc.kinit("daemon")
    with kerberos_pool(kdc, both, key_store=tmp_path / "keys.db") as pool:
        pool.submit(job("other"), key=f"other {tag}", schedd=names).result()
        kdc.kinit("bin")
        sessions_end = time.time() + 2
        wait_for(lambda: time.time() > sessions_end, what="the clock")
        assert pool.submit(job(tag), key=tag, schedd=names).result().schedd == names[1]
    assert counts(both, tag) == [0, 1]
