"""Every way to submit under a key.

`write_samples` makes these calls with a release, and the tests repeat them with today's code. So a
call must never change once a sample names it: add another. Each takes the pool or the drop-in
module, and a key, and returns the clusters that it was given.
"""

from hashlib import sha256
from importlib import import_module
from pathlib import Path

#: Samples hold the schedd's name and address, which must not name the machine.
CONFIG = {"SCHEDD_NAME": "schedd@example.org", "HOST_ALIAS": "localhost"}
#: Stands in a sample for `user_attribute()`, which depends on the account.
THIS_USER = "<this user>"

JOB = {"executable": "/bin/true", "Arguments": "caf\u00e9 $(Process)", "+Size": "3"}
WITH_ITEMS = {"executable": "/bin/true", "arguments": "$(b) $(a)"}
ITEMS = [{"b": "1", "a": "two words"}, {"b": "3", "a": "4"}]
TEXT = "# A comment.\nexecutable = /bin/true\narguments = $(Item)\n"
RAW_AD = {"Cmd": "/bin/true", "Iwd": "/", "JobUniverse": 5, "Args": "caf\u00e9"}
FILES = {
    "job.sub": b"\xef\xbb\xbfexecutable = /bin/true\r\nqueue 2\r\n",
    "from_items.sub": TEXT.encode() + b"queue from items.txt\n",
    "items.txt": b"one\ntwo\nthree\n",
    "input.txt": b"input\n",
}


def user_attribute(condor):
    """What CondorIsolateUser holds, in format 1, for our jobs on this `LocalCondor`."""
    return "1:" + sha256(f"{condor.work_dir.owner()}@localhost".encode()).hexdigest()[:16]


def write_files():
    """Put the files that the calls name into the current directory."""
    for name, content in FILES.items():
        Path(name).write_bytes(content)


def _pool_submit(description, **options):
    return lambda pool, key: [pool.submit(description, key=key, **options).result().cluster()]


def _pool_submit_many(descriptions, **options):
    def call(pool, key):
        futures = pool.submit_many(descriptions, key=key, **options)
        return sorted({future.result().cluster for future in futures})

    return call


_MANY = [
    {**JOB, "Arguments": "1"},
    {"executable": "/bin/false"},
    {**JOB, "Arguments": "2"},
    "executable = /bin/echo\nqueue",
    {**JOB, "Arguments": "3"},
]

POOL = {
    "mapping": _pool_submit(JOB),
    "mapping of other types": _pool_submit(
        {"executable": Path("/bin/true"), "priority": 2, "hold": True, "+Share": 0.5}
    ),
    "count": _pool_submit(JOB, count=3),
    "items": _pool_submit(WITH_ITEMS, itemdata=ITEMS),
    "items and count": _pool_submit(WITH_ITEMS, count=2, itemdata=ITEMS),
    "items as text": _pool_submit(TEXT, itemdata=["x", "y"]),
    "text": _pool_submit(TEXT),
    "text with a number": _pool_submit(TEXT + "queue 3"),
    "text with its number overridden": _pool_submit(TEXT + "queue 3", count=1),
    "text with a list": _pool_submit(TEXT + "queue in (a, b)"),
    "text with an item file": _pool_submit(TEXT + "queue from items.txt"),
    "text with a pattern": _pool_submit(TEXT + "queue matching files *.sub"),
    "file": _pool_submit(Path("job.sub")),
    "file with an item file": _pool_submit(Path("from_items.sub")),
    "max_idle": _pool_submit({**JOB, "max_idle": 5}, count=3),
    "max_idle and items": _pool_submit({**WITH_ITEMS, "max_idle": 5}, itemdata=ITEMS),
    "spool": _pool_submit({**JOB, "transfer_input_files": "input.txt"}, spool=True),
    "many": _pool_submit_many(_MANY),
    "many with max_idle": _pool_submit_many(_MANY, max_idle=10),
}


def _schedd_submit(description, *args, items=None, **options):
    def call(htcondor, key):
        more = {"itemdata": iter(items)} if items else {}
        submit = htcondor.Submit(description)
        return [htcondor.Schedd().submit(submit, *args, key=key, **options, **more).cluster()]

    return call


def _changed_submit(htcondor, key):
    submit = htcondor.Submit({**JOB, "priority": "1"})
    submit["hold"] = "true"
    submit.update({"priority": "2"})
    submit.setQArgs("02")
    return [htcondor.Schedd().submit(submit, key=key).cluster()]


def _raw_ad(htcondor, key):
    classad = import_module("condor_isolate.classad")
    ad = classad.ClassAd({**RAW_AD, "Rank": classad.ExprTree("Memory / 2"), "List": [1, 2.5]})
    return [htcondor.Schedd().submit(ad, 2, key=key)]


def _submit_many(htcondor, key):
    ad = import_module("condor_isolate.classad").ClassAd
    procs = [(ad({"Part": 1}), 2), (ad({"Part": 2}), 1)]
    return [htcondor.Schedd().submitMany(ad(RAW_AD), procs, key=key)]


_EITHER_GENERATION = {
    "Submit": _schedd_submit(JOB, 1),
    "Submit with a count": _schedd_submit(JOB, count=3),
    "Submit of text": _schedd_submit(TEXT + "queue 02\n"),
    "Submit with an item file": _schedd_submit(TEXT + "queue from items.txt\n"),
    "Submit with items": _schedd_submit(WITH_ITEMS, 2, items=ITEMS),
    "Submit to be spooled": _schedd_submit(JOB, 1, True),
    "Submit that was changed": _changed_submit,
}

DROP_IN = {
    "htcondor2": {
        **_EITHER_GENERATION,
        "Submit with queue": _schedd_submit(TEXT, queue="in (a, b)"),
        "Submit with items as text": _schedd_submit(TEXT, 1, items=["x", "y"]),
    },
    "htcondor": {
        **_EITHER_GENERATION,
        "raw ad": _raw_ad,
        "raw ad as a dict": lambda htcondor, key: [htcondor.Schedd().submit(RAW_AD, key=key)],
        "submitMany": _submit_many,
    },
}


def pool_submit_of_a_submit(pool, htcondor, key):
    """The futures API, given one of the drop-in's `Submit` objects."""
    return _pool_submit(htcondor.Submit(TEXT + "queue in (a, b)\n"))(pool, key)
