"""Call every public method of the bindings' classes, and report the objects as they are afterwards.

A method that has no arguments listed here is called with none, so a new release's are called too.
"""

import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

JOB = "executable = /bin/true\nhold = true\narguments = $(x)\nqueue x from (\np\nq\n)"
EVENT = "000 (001.000.000) 2020-01-01 00:00:00 Job submitted from host: <127.0.0.1:1>\n...\n"
USER = "someone@example"
WRITES = ("__setitem__", "__delitem__")


def samples(htcondor, classad):
    """By class, a function that makes an object, and one that gives its methods' arguments."""
    Ad, Submit = classad.ClassAd, htcondor.Submit
    kinds = htcondor.DaemonTypes
    place = htcondor.Collector().locate(kinds.Schedd)
    Path("sweep.log").write_text(EVENT * 2)

    def mapping(key):
        keyed = dict.fromkeys(["get", "pop", "lookup", "eval", "expand", "__delitem__"], (key,))
        new = dict.fromkeys(["setdefault", "__setitem__"], ("MINE", "1"))
        return {**keyed, **new, "update": ({"MINE": "2"},)}

    def ad():
        return Ad("[a = 1; b = a + 1; Requirements = true]")

    def daemon(name):
        return lambda: getattr(htcondor, name)(place)

    def schedd_arguments():
        job = Submit({"executable": "/bin/true", "hold": "true"})
        if "24.0." in htcondor.version() and not hasattr(htcondor, "SecMan"):
            job.setQArgs("01")  # 24.0's v2 fails on a shorter queue statement.
        cluster = htcondor.Schedd(place).submit(Submit(str(job))).cluster()
        mine = f"ClusterId == {cluster}"
        return {
            **dict.fromkeys(["query", "xquery", "retrieve"], (mine,)),
            **dict.fromkeys(["history", "jobEpochHistory"], ("false", ["ProcId"], 1)),
            "act": (htcondor.JobAction.Hold, [f"{cluster}.0"]),
            "edit": (mine, "Note", classad.ExprTree("1 + 1")),
            "submit": (job,),
            "submitMany": (Ad({"Cmd": "/bin/true", "JobStatus": 5}), [(Ad({"Args": "1"}), 1)]),
            **dict.fromkeys(["create_ocu", "query_ocu", "remove_ocu"], (ad(),)),
        }

    return {
        "ClassAd": (
            ad,
            lambda: {
                **mapping("b"),
                **dict.fromkeys(["matches", "symmetricMatch"], (ad(),)),
                **dict.fromkeys(
                    ["flatten", "externalRefs", "internalRefs"], (classad.ExprTree("a + c"),)
                ),
            },
        ),
        "ExprTree": (
            lambda: classad.ExprTree("a + 1"),
            lambda: {
                **dict.fromkeys(["eval", "simplify"], (ad(),)),
                **dict.fromkeys(
                    ["and_", "or_", "is_", "isnt_", "sameAs"], (classad.ExprTree("b"),)
                ),
            },
        ),
        "Submit": (
            lambda: Submit(JOB),
            lambda: {**mapping("hold"), "setQArgs": ("2",), "setSubmitMethod": (101,)},
        ),
        "Collector": (
            htcondor.Collector,
            lambda: {
                **dict.fromkeys(["locate", "locateAll", "directQuery"], (kinds.Schedd,)),
                "advertise": ([Ad({"MyType": "Generic", "Name": "swept"})],),
            },
        ),
        "Schedd": (daemon("Schedd"), schedd_arguments),
        # `clear` gets a wrong argument, as it would try to unset all of the schedd's settings.
        "RemoteParam": (daemon("RemoteParam"), lambda: {**mapping("MINE"), "clear": (None,)}),
        "Negotiator": (
            htcondor.Negotiator,
            lambda: {
                **dict.fromkeys(["deleteUser", "resetUsage", "getResourceUsage"], (USER,)),
                **{name: (USER, 2) for name in dir(htcondor.Negotiator) if name.startswith("set")},
            },
        ),
        "Startd": (
            lambda: htcondor.Startd(htcondor.Collector().locate(kinds.Startd)),
            lambda: {"history": ("false", ["ProcId"], 1), "rehome": (None, None, 0, True)},
        ),
        "Credd": (daemon("Credd"), dict),
        "JobEventLog": (lambda: htcondor.JobEventLog("sweep.log"), lambda: {"events": (0,)}),
        "JobEvent": (lambda: next(htcondor.JobEventLog("sweep.log")), lambda: mapping("Proc")),
        "SecMan": (lambda: htcondor.SecMan(), lambda: {"ping": (place,), "setTag": ("a",)}),
        "DAGMan": (lambda: htcondor.DAGMan(2**30), dict),
    }


def state(value):
    """All that a program can see of an object without calling a daemon."""
    kind = type(value).__name__
    if isinstance(value, (list, tuple)):
        return [state(each) for each in value]
    seen = {k: repr(v) for k, v in getattr(value, "__dict__", {}).items() if k[0] != "_"}
    if kind == "Submit":
        text = str(value).replace("Item = \n", "")  # a known difference: v1 leaves this behind
        seen.update(text=text, queue=value.getQArgs(), method=value.getSubmitMethod())
    elif kind == "ClassAd":
        seen.update({key: repr(value.lookup(key)) for key in value.keys()})
    elif kind == "RemoteParam":
        seen.update(mine=value.get("MINE"), listed=["MINE" in value, "MINE" in list(value)])
    elif kind in ("ExprTree", "JobEvent", "dict"):
        seen = {"text": str(value)}  # v2's `expression` attribute only keeps memory alive.
    return seen


def attempt(method, args):
    """Make the call, and use up its result: an open transaction would block the schedd."""
    with suppress(Exception):  # A call that fails must leave the same behind on both sides too.
        result = method(*args)
        if isinstance(result, Iterator):
            list(result)
        elif hasattr(result, "__exit__"):
            with result:
                pass


def sweep(htcondor, classad):
    """By "Class.method": whether the call changed anything, its receiver, and its arguments."""
    warnings.simplefilter("ignore")
    found = {}
    for name, (make, list_arguments) in samples(htcondor, classad).items():
        kind = getattr(htcondor, name, None) or getattr(classad, name, None)
        for method in dir(kind) if kind else ():
            public = not method.startswith("_") or method in WRITES
            if not public or not callable(getattr(kind, method)) or method[0].isupper():
                continue
            if (name, method) == ("Submit", "__delitem__") and hasattr(htcondor, "SecMan"):
                continue  # It ends v1 with SIGSEGV.
            receiver, args = make(), list_arguments().get(method, ())
            print(name, method, file=sys.stderr)  # The last line names the culprit of a crash.
            before = state([receiver, args])
            attempt(getattr(receiver, method), args)
            after = state([receiver, args])
            found[f"{name}.{method}"] = {"changed": after != before, "after": after}
    return found
