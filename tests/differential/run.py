"""Run scripts on the real bindings or on the drop-in, and print what each line did, as JSON.

Usage: run.py real|dropin htcondor|htcondor2 SCRIPT...

A script has one statement on a line, so that one which raises does not hide the next. A line that
ends in `# v1` or `# v2` is for that generation only.
"""

import importlib
import inspect
import json
import os
import re
import sys
import types
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

import effects
import generated
import mixed

from support import assert_no_bindings


def show(value):
    """A value with its type, in a form that is the same whichever side made it."""
    kind = type(value).__name__
    if isinstance(value, BaseException):
        return [[base.__name__ for base in type(value).__mro__], scrub(str(value))]
    if kind == "ClassAd" or isinstance(value, dict):
        return [kind, {str(name): show(item) for name, item in value.items()}]
    if isinstance(value, (list, tuple)):
        return [kind, [show(item) for item in value]]
    return [kind, scrub(repr(value))]


def scrub(text):
    text = text.replace("condor_isolate.", "").replace(os.getcwd(), ".")
    text = re.sub(r"(recursion depth exceeded).*", r"\1", text)  # as len() does in 24.0's v2
    return re.sub(r"<(?:\w+\.)*(\w+) object at 0x\w+>", r"<\1>", text)


def surface(module):
    """Every public name of a module, with what a program can find out about it."""

    def public(thing):
        return sorted(name for name in dir(thing) if not name.startswith("_"))

    def function(thing):
        try:
            signature = [
                (p.name, p.kind.name) for p in inspect.signature(thing).parameters.values()
            ]
        except ValueError:
            signature = None
        return [thing.__name__, signature, scrub(inspect.cleandoc(thing.__doc__ or ""))]

    def entry(thing):
        if isinstance(thing, types.ModuleType):
            return "module"
        if isinstance(thing, type) and issubclass(thing, BaseException):
            return [base.__name__ for base in thing.__mro__]
        if isinstance(thing, type) and issubclass(thing, int):
            members = getattr(thing, "__members__", None) or thing.names
            return [public(thing), {name: (repr(m), str(m), m.real) for name, m in members.items()}]
        if isinstance(thing, type):
            kinds = [issubclass(thing, abstract) for abstract in (Mapping, Iterator)]
            return [thing.__name__, kinds, {n: entry(getattr(thing, n)) for n in public(thing)}]
        if callable(thing) and hasattr(thing, "__name__"):
            return function(thing)
        return [type(thing).__name__, public(thing)]

    names = [name for name in public(module) if name != "Optional"]  # a stray import of v2's
    return {name: entry(getattr(module, name)) for name in names}


def run(line, names):
    print(line, file=sys.stderr, flush=True)  # the last one names the culprit of a crash
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            try:
                code = compile(line, "<script>", "eval")
            except SyntaxError:
                code = compile(line.replace(" ⏎ ", "\n "), "<script>", "exec")
            outcome = show(eval(code, names))
        except Exception as error:
            return [show(error), []]
    return [outcome, sorted({str(w.message) for w in caught if w.category is FutureWarning})]


def main(side, bindings, *scripts):
    def load(name):
        return importlib.import_module(("condor_isolate." if side == "dropin" else "") + name)

    other = "# v1" if bindings == "htcondor2" else "# v2"
    outcomes, report = {}, Path("outcomes.json").absolute()
    for script in map(Path, scripts):
        names = {
            "htcondor": load(bindings),
            "classad": load(bindings.replace("htcondor", "classad")),
            "submodule": lambda name: load(f"{bindings}.{name}"),
            "surface": surface,
            "effects": effects,
            "generated": generated,
            "mixed": mixed,
            "TAG": f"{side}{os.getpid()}",
        }
        outcomes[script.stem] = {
            f"{number}: {line}": run(line, names)
            for number, line in enumerate(script.read_text().splitlines(), 1)
            if line and not line.startswith("#") and not line.endswith(other)
        }
    if side == "dropin":
        assert_no_bindings()
    report.write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
