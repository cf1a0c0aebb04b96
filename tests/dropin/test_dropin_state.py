"""What the drop-in keeps in the caller's process, and what becomes of it when workers die."""

import os
import select
import shutil
import socket
import sys
import threading
import warnings

import pytest

import condor_isolate
from condor_isolate import OutcomeUnknown, WorkerCrashed
from condor_isolate._daemons.worker.replays import rule_for
from support import run_program, wait_for
from support.dropin import dropin, dropin_v1, shared_pool  # noqa: F401
from support.relay import Relay

# ruff: noqa: F811

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")

EVENT = "000 ({:03}.000.000) 2020-01-01 00:00:00 Job submitted from host: <127.0.0.1:1>\n...\n"


def test_literals_need_no_round_trip(dropin, tag):
    """Reading, evaluating and setting literals asks no worker, and an expression does."""
    schedd = dropin.htcondor.Schedd()
    schedd.submit(dropin.job(tag, **{"MY.Real": "0.1", "MY.List": '{1, "a"}', "MY.U": "undefined"}))
    (ad,) = schedd.query(f'Tag == "{tag}"')
    before = dropin.stats()["completed"]
    assert (ad["tag"], ad.eval("Real"), ad.eval("List"), ad.get("Nope")) == (
        tag,
        0.1,
        [1, "a"],
        None,
    )
    assert ad.eval("U") is dropin.classad.Value.Undefined
    literals = [key for key in ad if type(ad[key]).__name__ != "ExprTree"]
    assert len([ad.eval(key) for key in literals]) > 30
    ad["More"] = dropin.classad.ClassAd({"a": 1})["A"]
    assert "more" in ad and len(dict(ad)) == len(ad)
    assert dropin.stats()["completed"] == before
    ad.eval("Requirements")
    assert dropin.stats()["completed"] == before + 1


def test_settings_outlive_workers(dropin, monkeypatch):
    """New workers get the last reload, the subsystem and the writes since, but no erased write."""
    htcondor, param = dropin.htcondor, dropin.htcondor.param
    param["ERASED"] = "1"
    monkeypatch.setenv("_CONDOR_FROM_ENV", "then")
    htcondor.set_subsystem("MINE", htcondor.SubsystemType.Tool)
    htcondor.reload_config()
    monkeypatch.setenv("_CONDOR_FROM_ENV", "now")
    param["LIST"] = "a"
    param["LIST"] = "$(LIST) b"
    for number in range(20):
        param["COUNTER"] = f"n{number}"
    dropin.kill_workers()
    names = ["ERASED", "FROM_ENV", "SUBSYSTEM", "LIST", "COUNTER"]
    assert [param.get(name) for name in names] == [None, "then", "MINE", "a b", "n19"]
    condor_isolate.configure(workers=1, max_calls=50)
    assert param["LIST"] == "a b"


def test_debug_output_goes_where_the_bindings_send_it(dropin, tmp_path, capfd):
    """`enable_debug` writes to our stderr and `enable_log` to its file, in later workers too."""
    htcondor, file = dropin.htcondor, tmp_path / "logs" / "tool.log"
    file.parent.mkdir()
    htcondor.enable_debug()
    dropin.kill_workers()
    htcondor.log(htcondor.LogLevel.Always, "to the terminal")
    seen = []
    wait_for(lambda: seen.append(capfd.readouterr().err) or "to the terminal" in "".join(seen))
    htcondor.param["TOOL_LOG"] = str(file)
    htcondor.enable_log()
    dropin.kill_workers()
    htcondor.log(htcondor.LogLevel.Always, "to the file")
    assert file.read_text().count("to the file") == 1
    shutil.rmtree(file.parent)
    dropin.kill_workers()
    assert htcondor.Schedd().query("false") == []


def test_objects_and_iterators_outlive_workers(dropin, tmp_path, tag):
    """A changed Submit, a half-read iterator and an event log all carry on in new workers."""
    htcondor, file = dropin.htcondor, tmp_path / "log"
    schedd, job = htcondor.Schedd(), dropin.job(tag)
    job["arguments"] = "changed"
    ads = dropin.classad.parseAds("[a = 1] [a = 2] [a = 3]")
    file.write_text(EVENT.format(1) + EVENT.format(2))
    log = htcondor.JobEventLog(str(file))
    assert (next(ads)["a"], next(log).cluster) == (1, 1)
    dropin.kill_workers()
    with file.open("a") as stream:
        stream.write(EVENT.format(3))
    assert [ad["a"] for ad in ads] == [event.cluster for event in log.events(0)] == [2, 3]
    assert schedd.submit(job).clusterad()["Args"] == "changed"


def test_event_log_waits_and_can_be_closed(dropin, tmp_path):
    """`events(None)` gets an event that comes later, and ends when another thread closes it."""
    file = tmp_path / "log"
    file.write_text("")
    log, seen = dropin.htcondor.JobEventLog(str(file)), []
    reader = threading.Thread(target=lambda: seen.extend(e.cluster for e in log.events(None)))
    reader.start()
    file.write_text(EVENT.format(7))
    wait_for(lambda: seen)
    log.close()
    reader.join()
    assert seen == [7]


def test_threads_share_the_events_of_a_log(dropin, tmp_path):
    """As with the bindings, each event goes to exactly one of them."""
    file = tmp_path / "log"
    file.write_text("".join(map(EVENT.format, range(1, 2001))))
    log, seen = dropin.htcondor.JobEventLog(str(file)).events(0), []
    threads = [threading.Thread(target=seen.extend, args=[log]) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(event.cluster for event in seen) == list(range(1, 2001))


INTERRUPTED_READING = """
    import itertools, random, signal, sys
    from condor_isolate import {bindings} as htcondor

    def handler(*details):
        global fired
        if armed:
            fired += 1
            {action}

    def read_until_fired(seen):
        # In a `try` of its own function, Python 3.14 lets an interrupt escape from such a loop.
        for event in log:
            seen += [event]  # This calls nothing, so no handler can run before it.
            if fired > before:
                break

    armed, fired, seen = False, 0, []
    signal.signal(signal.SIGALRM, handler)
    log = htcondor.JobEventLog(sys.argv[1]).events(0)
    for first in log:  # One event is read in peace, so that the program gets on.
        seen.append(first)
        try:
            try:
                before = fired
                armed = True
                signal.setitimer(signal.ITIMER_REAL, random.uniform(2e-5, 1e-4))
                read_until_fired(seen)
            finally:
                armed = False
        except KeyboardInterrupt:
            pass
    print(fired, *sorted(event.cluster for event in seen))
"""


@pytest.mark.skipif(sys.version_info < (3, 10), reason="a handler can run within `for` itself")
@pytest.mark.parametrize(
    "action", ["raise KeyboardInterrupt", "seen.extend(itertools.islice(log, 3))"]
)
def test_a_signal_costs_no_event(bindings, condor, tmp_path, action):
    """Each event comes once, whether the handler raises or reads the same log itself."""
    file = tmp_path / "log"
    file.write_text("".join(map(EVENT.format, range(1, 10_001))))
    program = INTERRUPTED_READING.format(bindings=bindings, action=action)
    fired, *clusters = map(int, run_program(program, file).stdout.split())
    assert fired > 20
    assert clusters == list(range(1, 10_001))


def test_the_last_event_needs_no_line_end(dropin, tmp_path):
    """It comes at once, as with the bindings, and not again when the line end is written."""
    file = tmp_path / "log"
    file.write_text(EVENT.format(1) + EVENT.format(2).strip())
    log = dropin.htcondor.JobEventLog(str(file)).events(0)
    assert [event.cluster for event in log] == [1, 2]
    with file.open("a") as stream:
        stream.write("\n" + EVENT.format(3))
    assert [event.cluster for event in log] == [3]


def test_a_new_time_zone_takes_effect_at_once(dropin, tmp_path, monkeypatch):
    """It does so for expressions, and for the events of a log that were parsed ahead."""
    file = tmp_path / "log"
    file.write_text(EVENT.format(1) + EVENT.format(2))
    log, hours, times = dropin.htcondor.JobEventLog(str(file)).events(0), [], []
    for zone in ("UTC0", "XXX-5"):
        monkeypatch.setenv("TZ", zone)
        hours.append(dropin.classad.ExprTree('formatTime(0, "%H")').eval())
        times.append(next(log).timestamp)
    assert hours == ["00", "05"] and times[0] - times[1] == 5 * 3600


def test_damaged_event_is_an_htcondor_error(dropin, tmp_path):
    """Text that is no event raises once, and the events after it still come."""
    file = tmp_path / "log"
    file.write_text(EVENT.format(1) + "rubbish\n" + EVENT.format(2))
    log = dropin.htcondor.JobEventLog(str(file)).events(0)
    assert next(log).cluster == 1
    with pytest.raises(dropin.htcondor.HTCondorException, match="rubbish"):
        next(log)
    assert [event.cluster for event in log] == [2]


def test_damaged_first_event_is_reported(dropin, tmp_path):
    """A file that has events after its bad start is a damaged log, and not some other file."""
    file = tmp_path / "log"
    file.write_text("rubbish\n")
    log = dropin.htcondor.JobEventLog(str(file)).events(0)
    assert list(log) == []
    file.write_text("rubbish\n" + EVENT.format(2))
    with pytest.raises(dropin.htcondor.HTCondorException, match="rubbish"):
        next(log)
    assert [event.cluster for event in log] == [2]


def test_warnings_can_be_filtered_by_module(dropin_v1):
    """They come from where the bindings' own come from."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dropin_v1.htcondor.Schedd().xquery("false")
        warnings.filterwarnings("ignore", module="htcondor")
        dropin_v1.htcondor.Schedd().xquery("false")
    assert [each.category for each in caught] == [FutureWarning]


def test_queries_can_be_selected(dropin_v1):
    """A query's descriptor is ready for as long as it has ads."""
    query = dropin_v1.htcondor.Schedd().xquery("false")
    assert select.select([query.watch()], [], [], 0)[0]


def test_only_calls_in_the_table_are_replayed(dropin, condor, tag):
    """A lost hold is made again, and a lost vacate is not."""
    htcondor = dropin.htcondor
    cluster = (
        htcondor.Schedd().submit(dropin.job(tag, hold="false", requirements="false")).cluster()
    )
    with Relay(condor) as relay:
        schedd = htcondor.Schedd(dropin.classad.ClassAd(relay.location))
        schedd.reschedule()  # The first write begins with a read, which would be replayed.
        fault = relay.at(lambda message: message.request, dropin.kill_busy)
        with pytest.raises(OutcomeUnknown) as caught:
            schedd.act(htcondor.JobAction.Vacate, [f"{cluster}.0"])
        assert fault.fired and not isinstance(caught.value, htcondor.HTCondorException)
        fault = relay.at(lambda message: message.request, dropin.kill_busy)
        assert schedd.act(htcondor.JobAction.Hold, [f"{cluster}.0"])["TotalSuccess"] == 1
        assert fault.fired
    assert rule_for("Schedd", "added_in_a_later_release").replay == "once"


def test_killed_call_is_an_htcondor_error(dropin, tmp_path, monkeypatch):
    """A broken configuration ends a worker, is not remembered, and can be replaced."""
    htcondor, good = dropin.htcondor, os.environ["CONDOR_CONFIG"]
    file = tmp_path / "config"
    file.write_text("MINE = loaded\n")
    monkeypatch.setenv("CONDOR_CONFIG", str(file))
    htcondor.reload_config()
    assert htcondor.param["MINE"] == "loaded"
    file.write_text("this is not a setting\n")
    with pytest.raises(htcondor.HTCondorException) as caught:
        htcondor.reload_config()
    assert isinstance(caught.value, WorkerCrashed) and caught.value.exit_code == 1
    monkeypatch.setenv("CONDOR_CONFIG", good)
    dropin.kill_workers()
    htcondor.reload_config()
    assert htcondor.Schedd().query("false") == []


def test_timeout_is_an_htcondor_error(dropin):
    """A daemon that never answers gives `CallTimeout`, which existing handlers catch."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        place = {"MyAddress": f"<127.0.0.1:{silent.getsockname()[1]}>", "CondorVersion": ""}
        schedd = dropin.htcondor.Schedd(dropin.classad.ClassAd(place))
        condor_isolate.configure(timeout=0.2)
        with pytest.raises(dropin.htcondor.HTCondorException) as caught:
            schedd.query()
    assert isinstance(caught.value, condor_isolate.CallTimeout)


def test_text_with_nul_is_refused(dropin):
    """The bindings store such a string but cannot read it back, so it is an error here."""
    ad = dropin.classad.ClassAd()
    with pytest.raises(ValueError, match="NUL"):
        ad["a"] = "\0b)/"
    assert len(ad) == 0


def test_stream_is_parsed_piece_by_piece(dropin):
    """What `parseNext` leaves of a pipe is there for the next call."""
    readable, writable = os.pipe()
    os.write(writable, b"a = 1\n\na = 2\n")
    os.close(writable)
    with open(readable) as stream:
        ads = [dropin.classad.parseNext(stream, dropin.classad.Parser.Old) for _ in range(2)]
    assert [ad["a"] for ad in ads] == [1, 2]


def test_resident_object_is_lost_with_its_worker(dropin_v1, tmp_path):
    """An object that holds a file or a connection says so once its worker is dead."""
    htcondor, file = dropin_v1.htcondor, tmp_path / "log"
    file.write_text(EVENT.format(1) + EVENT.format(2))
    with file.open() as stream, pytest.warns(FutureWarning):
        events = htcondor.read_events(stream)
    assert next(events)["Cluster"] == 1
    crashes = dropin_v1.stats()["crashes"]
    dropin_v1.kill_workers()
    wait_for(lambda: dropin_v1.stats()["crashes"] > crashes and events._leased_worker.lost)
    with pytest.raises(htcondor.HTCondorException, match="lost with its worker"):
        next(events)


def test_both_apis_take_each_others_values(dropin, tag):
    """The futures API accepts the drop-in's descriptions and expressions, and it their ads."""
    classad = dropin.classad
    job = dropin.htcondor.Submit(
        f'executable=/bin/true\nhold=true\n+Tag="{tag}"\nqueue x from (\na\nb\n)'
    )
    with condor_isolate.WorkerPool(workers=1) as pool:
        assert pool.submit(job).result().num_procs() == 2
        ads = pool.query(classad.ExprTree(f'Tag == "{tag}"'), ["Tag"]).result()
    assert [classad.ExprTree("Tag").eval(ad) for ad in ads] == [tag, tag]
    assert dropin.v1 or isinstance(ads[0], classad.ClassAd)
    assert dropin.v1 or classad.Value is condor_isolate.Value


def test_works_in_forks_and_finalisers(bindings, condor):
    """Objects made before a fork serve the child, and calls work while the interpreter ends."""
    program = f"""
        import os
        from condor_isolate import {bindings} as htcondor

        class Last:
            def __del__(self, htcondor=htcondor):
                print(htcondor.Submit({{"a": "last"}})["a"])

        htcondor.param["MINE"], schedd, last = "kept", htcondor.Schedd(), Last()
        if os.fork() == 0:
            print(schedd.query("false"), htcondor.param["MINE"], flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_program(program).stdout.split() == ["[]", "kept", "last"]
