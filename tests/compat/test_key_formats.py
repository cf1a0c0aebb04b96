"""Keys that earlier releases stored still read the same. Add samples; never change one."""

import json

import pytest

from condor_isolate import WorkerPool
from condor_isolate._keys.worker.formats import key_for
from condor_isolate.testing import LocalCondor
from support import TESTS
from support.settling import ids_of

pytestmark = pytest.mark.once


def samples(kind):
    files = sorted(TESTS.glob(f"samples/keys/{kind}-*.json"))
    assert files
    return [json.loads(file.read_text()) for file in files]


def test_stored_tokens():
    """A stored `OutcomeUnknown.key` names the same jobs, schedd and anchor."""
    for tokens in samples("tokens"):
        for token, fields in tokens.items():
            key = key_for(token)
            assert {name: getattr(key, name) for name in fields} == fields


def test_token_from_a_later_release():
    """It is refused by name, rather than taken for a key of the caller's own."""
    with pytest.raises(ValueError, match="format 2, from a later"):
        key_for("condor-isolate:2:anything")


def plant(condor, size, attributes):
    file = condor.work_dir / "planted"
    lines = [f"+{name} = {json.dumps(value)}" for name, value in attributes.items()]
    file.write_text("\n".join(["executable = /bin/true", *lines, f"queue {size}\n"]))
    return int(condor.run("condor_submit", "-terse", file).partition(".")[0])


def test_stored_job_attributes():
    """Jobs that carry the stored attributes are recognised as those of the same call."""
    for calls in samples("jobs"):
        with LocalCondor() as condor, WorkerPool(workers=1, env=condor.env) as pool:
            for call in calls:
                clusters = [plant(condor, **cluster) for cluster in call["clusters"]]
                submit = getattr(pool, call["method"])
                made = submit(call["jobs"], key=call["key"], **call.get("options", {}))
                many = isinstance(made, list)
                found = [future.result() for future in made] if many else ids_of(made.result())
                assert found == [(clusters[index], proc) for index, proc in call["ids"]]
            assert len(condor.jobs()) == sum(len(call["ids"]) for call in calls)
