"""Each element of a list or a mapping in a description reaches the job exactly as given."""

import os
import random
from pathlib import Path

import pytest

from condor_isolate import WorkerPool
from condor_isolate._submit.description import read

PIECES = [
    *("'", '"', "''", '""', " ", "  ", "\t", "\\", '\\"', ",", ";", "=", "#", "(", ")", "[", "]"),
    *("$", "$$", "$(", "$$(", "$(Process)", "$$(Name)", "$$([1+1])", "$ENV(HOME)", "$F(x)"),
    *("$(DOLLAR)", "$$(DOLLARDOLLAR)", "$$$(", "@=", "queue", "a", "ProcId", "ü", "\u2028", "😀"),
]
NAMES = ["PLAIN", "lower", "WITH_1"]
# It prints its arguments, and then the variables, each with a NUL after it.
PRINTER = '#!/bin/sh\nprintf "%s\\0" "$@" ' + " ".join(f'"${{{name}-unset}}"' for name in NAMES)


@pytest.fixture
def pool(condor, bindings):
    with WorkerPool(bindings=bindings) as pool:
        yield pool


def texts(chance, count):
    return ["".join(chance.choices(PIECES, k=chance.randrange(6))) for _ in range(count)]


@pytest.mark.parametrize("universe", ["vanilla", "local", "scheduler"])
def test_jobs_print_what_was_generated(pool, job_folder, universe):
    """Alone, grouped, and built late. QUOTING_SEED chooses other texts."""
    chance = random.Random(f"{os.environ.get('QUOTING_SEED', 1)} {universe}")
    (job_folder / "print").write_text(PRINTER)
    (job_folder / "print").chmod(0o755)
    jobs = [
        {
            "universe": universe,
            "executable": "print",
            "arguments": [*PIECES, "", *texts(chance, 60)] if n != 5 else [],
            "environment": dict(zip(NAMES, texts(chance, 3) if n != 3 else [""] * 3)),
            "output": f"{n}.out",
        }
        for n in range(9)
    ]
    alone = [pool.submit(job).result() for job in jobs[:2]]
    grouped = [future.result() for future in pool.submit_many(jobs[2:6])]
    late = [future.result() for future in pool.submit_many(jobs[6:], max_idle=3)]
    assert [job.proc for job in grouped + late] == [0, 1, 2, 0, 0, 1, 2]
    for job, future in zip(jobs, pool.wait(alone + grouped + late)):
        assert future.result(180).ok, future.result()
        printed = Path(job["output"]).read_bytes().decode().split("\0")[:-1]
        assert printed == [*job["arguments"], *job["environment"].values()]


def test_listed_files_arrive_and_come_back(pool, job_folder):
    """Odd names are transferred both ways, by jobs that share a cluster."""
    names = [
        '"quoted"',
        " leading",
        "two  words",
        "it's",
        "$(Process)",
        "$ENV(HOME)",
        "a$b",
        'end"',
    ]
    for name in names:
        (job_folder / name).write_text(name)
    jobs = [
        {
            "executable": "/bin/sh",
            "arguments": ["-c", 'for f; do cp "./$f" "$f.copy"; done', n, *names],
            "transfer_executable": False,
            "should_transfer_files": "YES",
            "transfer_input_files": [Path(name) for name in names],
            "transfer_output_files": [f"{name}.copy" for name in names],
        }
        for n in range(2)
    ]
    ids = [future.result() for future in pool.submit_many(jobs)]
    assert [job.proc for job in ids] == [0, 1]
    for future in pool.wait(ids):
        assert future.result(180).ok, future.result()
    assert [(job_folder / f"{name}.copy").read_text() for name in names] == names


@pytest.mark.once
@pytest.mark.parametrize(
    ("kind", "words", "commands"),
    [
        (ValueError, "comma", {"transfer_input_files": ["a,b"]}),
        (ValueError, "empty", {"transfer_input_files": [""]}),
        (ValueError, "ends in a space", {"transfer_output_files": ["a "]}),
        (ValueError, "macro", {"transfer_input_files": ["$$(Name)"]}),
        (ValueError, "line break", {"arguments": ["a\nb"]}),
        (ValueError, "name of an environment", {"environment": {"A=B": "c"}}),
        (TypeError, "not NoneType", {"environment": {"A": None}}),
        (TypeError, "not list", {"arguments": [["a"]]}),
        (TypeError, "only environment takes a mapping", {"arguments": {"a": 1}}),
        (TypeError, "lists of files take a list", {"executable": ["a"]}),
    ],
)
def test_what_cannot_be_carried(kind, words, commands):
    """The error names the cause."""
    with pytest.raises(kind, match=words):
        read(commands)


@pytest.mark.once
def test_the_written_form_is_stable():
    """It goes into a key's digest, so a later release must write the same."""
    job = {
        "arguments": ["a", 1, Path("b c"), "", "$(x)", "$$(y)", "'\""],
        "environment": {"A": "b c"},
        "transfer_input_files": [" a", "$(b)"],
        "transfer_output_files": [],
    }
    assert read(job).values == (
        '''"a 1 'b c' '' $'(x)' $$'(DOLLARDOLLAR)(y)' \'\'\'""'"''',
        "\"'A=b c'\"",
        "./ a,$(DOLLAR)(b)",
        '""',
    )
