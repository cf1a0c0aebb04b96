"""`condor-isolate doctor` names what is wrong, says what to do, and changes nothing."""

import json
import socket
from datetime import timedelta

import pytest

from condor_isolate import WorkerPool
from condor_isolate._cli import main
from support import GENERATIONS, stopped, wait_for
from support.long_history import blocked_scans, write_history
from support.settling import job

CHECKS = ["interpreter", "bindings", "config", "schedd", "identity", "history", "credentials"]
CHECKS += ["keys"]


@pytest.fixture
def doctor(capsys):
    """Runs the command, and returns its status and its findings by name."""

    def run(*arguments):
        status = main(["doctor", "--json", "--timeout", "60", *arguments])
        report = json.loads(capsys.readouterr().out)
        assert report["ok"] == (status == 0)
        assert [check["name"] for check in report["checks"]] == CHECKS
        for check in report["checks"]:
            assert bool(check["advice"]) == (check["status"] in ("failed", "warning"))
        return status, {check["name"]: check for check in report["checks"]}

    return run


def assert_fails_at(outcome, name, words):
    status, checks = outcome
    assert status == 1
    assert {checks[each]["status"] for each in CHECKS[: CHECKS.index(name)]} <= {"ok"}
    assert checks[name]["status"] == "failed"
    assert words in checks[name]["detail"]


def test_a_healthy_pool(condor, capsys):
    """Every check passes, one to a line."""
    assert main(["doctor", "--timeout", "60", "--schedd", condor.schedd_name]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[:2] for line in lines] == [["ok", name] for name in CHECKS]
    assert condor.schedd_name in lines[3]


def test_a_schedd_without_history_that_then_stalls(private_condor, doctor):
    """No history is a warning, which --strict counts; a stall fails; and nothing is submitted."""
    condor = private_condor(config={"HISTORY": ""})
    status, checks = doctor()
    assert (status, checks["history"]["status"]) == (0, "warning")
    assert checks["history"]["detail"].startswith("off")
    assert "HISTORY" in checks["history"]["advice"]
    assert doctor("--strict")[0] == 1
    with stopped(condor.pid()):
        status, checks = doctor("--timeout", "1")
    assert status == 1
    assert checks["history"]["status"] == "skipped"
    assert condor.jobs() == []


def test_how_far_back_the_history_reaches(private_condor, doctor):
    """It is given in jobs and in time, and only as far as the schedd lets a lookup read."""
    condor = private_condor()
    write_history(condor, 2500, age=3.5 * 86400)
    assert doctor()[1]["history"]["detail"].startswith("reaches back 2,500 jobs and 3 days;")
    with condor.config_file.open("a") as file:
        file.write("HISTORY_HELPER_MAX_HISTORY = 100\n")
    condor.run("condor_reconfig", "-schedd")
    wait_for(lambda: "reaches back 100 jobs and 3 days;" in doctor()[1]["history"]["detail"])


@pytest.mark.once
def test_a_history_that_is_too_long_to_count(private_condor, doctor):
    """A scan that does not end in time is given up, and what was counted is a lower bound."""
    condor = private_condor()
    write_history(condor, 2500, age=5.5 * 3600)
    with blocked_scans(condor):
        status, checks = doctor("--timeout", "10")
    assert status == 0
    assert checks["history"]["detail"].startswith("reaches back at least 2,000 jobs and 5 hours;")


@pytest.mark.once
def test_the_key_store(condor, doctor, tag, tmp_path, monkeypatch):
    """A new store is not made, a used one is counted, and the flag overrides the variable."""
    store, other = tmp_path / "keys.sqlite", tmp_path / "notes"
    assert f"the default record {condor.config_file.parent}" in doctor()[1]["keys"]["detail"]
    monkeypatch.setenv("CONDOR_ISOLATE_KEY_STORE", str(store))
    assert "does not exist yet" in doctor()[1]["keys"]["detail"]
    assert not store.exists()
    with WorkerPool(key_store=store) as pool:
        pool.submit(job(tag, hold=True), key=tag).result()
        detail = doctor()[1]["keys"]["detail"]
        count = pool.forget_keys(timedelta(0)).result()
    assert count and f"{store} can be written, and has {count:,} key" in detail
    other.write_text("Some text. " * 100)
    assert_fails_at(doctor("--key-store", str(other)), "keys", "not a database")
    assert_fails_at(doctor("--key-store", str(tmp_path / "no/keys")), "keys", "does not exist")


@pytest.mark.once
def test_no_password_is_shown(condor, doctor, capsys):
    """Neither a store that is out of reach nor a URL of the wrong kind has its password printed."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{closed.getsockname()[1]}/keys"
        outcome = doctor("--key-store", f"postgresql://me:s3cret@{place}")
    assert_fails_at(outcome, "keys", place)
    with pytest.raises(SystemExit):
        main(["doctor", "--key-store", f"mysql://me:s3cret@{place}"])
    refusal = capsys.readouterr().err
    assert "postgresql://" in refusal and "s3cret" not in f"{outcome} {refusal}"


def test_a_schedd_that_lets_us_only_read(private_condor, doctor):
    """The identity check fails, and the history is checked all the same."""
    private_condor(config={"SCHEDD.DENY_WRITE": "*"})
    outcome = doctor()
    assert_fails_at(outcome, "identity", "may not write")
    assert outcome[1]["history"]["status"] == "ok"


def test_a_schedd_that_does_not_exist(condor, doctor):
    """The failure quotes the name."""
    assert_fails_at(doctor("--schedd", "nobody@localhost"), "schedd", "nobody@localhost")


def test_a_setting_that_ends_the_bindings(condor, doctor, monkeypatch):
    """The failure quotes their last words."""
    monkeypatch.setenv("_CONDOR_SEC_CLIENT_AUTHENTICATION", "maybe")
    assert_fails_at(doctor(), "schedd", "exit code 4")


def test_bad_configuration(doctor, monkeypatch, tmp_path):
    """A file that is missing or does not parse is blamed, and not the bindings."""
    file = tmp_path / "condor_config"
    monkeypatch.setenv("CONDOR_CONFIG", str(file))
    assert_fails_at(doctor(), "config", str(file))
    file.write_text("A = 1\nthis is no setting\n")
    assert_fails_at(doctor(), "config", "Line 2")


@pytest.mark.once
def test_variables_apply(doctor, monkeypatch):
    """CONDOR_ISOLATE_* variables count as they do for the drop-in, and a wrong one is named."""
    monkeypatch.setenv("CONDOR_ISOLATE_PYTHON", "/no/python")
    assert_fails_at(doctor(), "interpreter", "/no/python")
    monkeypatch.delenv("CONDOR_ISOLATE_PYTHON")
    monkeypatch.setenv("CONDOR_ISOLATE_WORKERS", "many")
    assert_fails_at(doctor(), "config", "CONDOR_ISOLATE_WORKERS")


@pytest.mark.once
def test_a_program_that_is_no_python(doctor):
    """It fails the first check, and the rest are skipped."""
    outcome = doctor("--python", "/bin/true")
    assert_fails_at(outcome, "interpreter", "no working Python")
    assert {outcome[1][name]["status"] for name in CHECKS[1:]} == {"skipped"}


@pytest.mark.once
def test_missing_bindings(doctor, monkeypatch, tmp_path):
    """The advice is the command that installs them."""
    name = "htcondor2" if "v2" in GENERATIONS else "htcondor"
    (tmp_path / f"{name}.py").write_text("raise ImportError('libfoo.so is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    outcome = doctor()
    assert_fails_at(outcome, "bindings", "libfoo.so")
    assert "pip install htcondor" in outcome[1]["bindings"]["advice"]


@pytest.mark.once
@pytest.mark.parametrize("timeout", ["0", "nan", "soon"])
def test_a_wrong_timeout(timeout, capsys):
    """It is an error of usage, which a health check can tell from a failure."""
    with pytest.raises(SystemExit) as stop:
        main(["doctor", "--timeout", timeout])
    assert stop.value.code == 2
    assert "seconds above 0" in capsys.readouterr().err
