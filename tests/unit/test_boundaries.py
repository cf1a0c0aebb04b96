"""Imports run one way: features depend on the core, and a worker's files only on each other."""

import ast
import graphlib
import re
import sysconfig
from importlib.util import find_spec, resolve_name
from pathlib import Path

import pytest

from condor_isolate._core.sources import is_for_workers
from support import BINDINGS, ROOT, run_program

pytestmark = pytest.mark.any_daemons

PACKAGE = "condor_isolate"
BELOW = "any part above it in this table"

# The architecture, from the foundation up to the public face. A part is a file or a folder of the
# package. Each may also import itself and the standard library.
LAYERS = {
    # part: (our parts that it may import, others' packages that it may import)
    "errors": ([], []),
    "_stored_names": ([], []),
    "_core": (["errors"], ["psutil", "typing_extensions"]),  # The second is for mypy only.
    "_ads": (BELOW, []),
    "_daemons": (BELOW, []),
    "_credentials": (BELOW, []),
    "_jobs": (BELOW, []),
    "_keys": (BELOW, ["psycopg"]),
    "_submit": (BELOW, []),
    "_events": (BELOW, []),
    "_following": (BELOW, []),
    "_call": (BELOW, []),
    "_arguments": (BELOW, []),
    "_pool": (BELOW, []),
    "_dropin": (BELOW, []),
    "htcondor": (["_dropin"], []),
    "htcondor2": (["_dropin"], []),
    "classad": (["_dropin"], []),
    "classad2": (["_dropin"], []),
    "logs": (BELOW, ["multiprocessing_logging"]),
    "prometheus": (BELOW, ["prometheus_client"]),
    "_api": (BELOW, []),
    "__init__": (BELOW, []),
    "testing": (BELOW, ["psutil", "pytest"]),
    "_cli": (BELOW, []),
    "__main__": (["_cli"], []),
}

# The files that use private names of the standard library or the bindings, which a new release of
# either may change. Each speaks of its "private names" in its docstring.
MARKED = [
    "_cli.run",
    "_core.all_pools",
    "_core.future",
    "_core.wire.protocol",
    "_core.worker.internals",
    "_dropin.aliases",
    "_dropin.dispatcher",
    "_dropin.events",
    "_dropin.results",
]

# The files of the core that run requests. The others build them, or run in a worker.
SUPERVISOR = """all_pools callback_queue descriptors diagnosis inspection io_loop observer
    plans progress status program_exit scheduler sources spawning starts supervisor""".split()

SOURCES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts): file.read_text(encoding="utf-8")
    for file in sorted((ROOT / PACKAGE).rglob("*.py"))
}


def part_of(module):
    return module.split(".")[1]


def runs_in_workers(module):
    return is_for_workers(module.partition(".")[2].replace(".", "/") + ".py")


def imports(module, nodes):
    """Yield what `nodes` import, by statement or by a call with a literal name."""

    def source_of(name):
        name = resolve_name(name, module.rpartition(".")[0])
        if name.partition(".")[0] != PACKAGE:
            return name.partition(".")[0]
        found = (each for each in (name, f"{name}.__init__") if each in SOURCES)
        return next(found, None) or source_of(name.rpartition(".")[0])

    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (source_of(alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (source_of(origin + alias.name) for alias in node.names)
        elif isinstance(node, ast.Call) and node.args:
            name = node.args[0]
            name = name.values[0] if isinstance(name, ast.JoinedStr) else name
            importing = ast.unparse(node.func).endswith(("import_module", "__import__"))
            if importing and isinstance(name, ast.Constant) and name.value.strip("."):
                yield source_of(name.value)


def is_standard(name):
    spec = find_spec(name)
    if spec is None or spec.origin in ("built-in", "frozen"):
        return spec is not None
    file = Path(spec.origin or "")
    return file.is_relative_to(sysconfig.get_path("stdlib")) and "site-packages" not in file.parts


def trespasses(module, source):
    """Return what a module imports against the table."""
    part, parts = part_of(module), list(LAYERS)
    ours, others = LAYERS[part]
    if ours is BELOW:
        ours = parts[: parts.index(part)]
    if runs_in_workers(module):  # Another interpreter runs it, which has only the bindings.
        others = [*BINDINGS, "typing_extensions"]

    def allowed(name):
        if name in SOURCES:
            is_within_reach = runs_in_workers(name) or not runs_in_workers(module)
            return is_within_reach and part_of(name) in (part, *ours)
        return name in others or is_standard(name)

    return sorted({n for n in imports(module, ast.walk(ast.parse(source))) if not allowed(n)})


def test_every_part_has_its_place():
    """The table names exactly the parts that exist, and lets none import a later one."""
    assert {part_of(module) for module in SOURCES} == set(LAYERS)
    for position, (ours, _) in enumerate(LAYERS.values()):
        assert ours is BELOW or set(ours) <= set(list(LAYERS)[:position])


def test_imports_follow_the_table():
    """No module imports what its layer may not, even inside a function or for types alone."""
    found = {module: trespasses(module, source) for module, source in SOURCES.items()}
    assert {module: names for module, names in found.items() if names} == {}


@pytest.mark.parametrize(
    ("module", "source", "culprit"),
    [
        ("_pool", "import htcondor2", "htcondor2"),
        ("_ads.classad", "def f():\n    from classad import ClassAd", "classad"),
        ("_dropin.ads", "importlib.import_module('classad2._value')", "classad2"),
        ("_cli.demo", "import_module(f'htcondor{generation}')", "htcondor"),
        ("_core.client", "__import__('htcondor')", "htcondor"),
        ("_core.scheduler", "from .._ads.classad import ClassAd", f"{PACKAGE}._ads.classad"),
        ("_core.worker.main", "from ..._ads import worker", f"{PACKAGE}._ads.worker"),
        ("_keys.settling", "from .._submit import single", f"{PACKAGE}._submit.single"),
        ("_core.client", "from .. import WorkerPool", f"{PACKAGE}.__init__"),
        ("_ads.worker", "from .._core import supervisor", f"{PACKAGE}._core.supervisor"),
        ("_ads.worker", "from . import classad", f"{PACKAGE}._ads.classad"),
        ("_core.worker.main", "from ... import errors", f"{PACKAGE}.errors"),
        ("_core.worker.main", "import psutil", "psutil"),
    ],
)
def test_a_trespass_is_noticed(module, source, culprit):
    """The check sees each way of importing against the table."""
    assert trespasses(f"{PACKAGE}.{module}", source) == [culprit]


def circle_in(sources):
    """Return modules that import each other in a circle, or None."""
    graph = {m: set(imports(m, ast.walk(ast.parse(s)))) - {m} for m, s in sources.items()}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_no_modules_import_each_other():
    """Within a part too, imports form no circle, even inside functions or for types alone."""
    assert circle_in(SOURCES) is None


@pytest.mark.parametrize("place", ["if TYPE_CHECKING:", "def late():"])
def test_a_hidden_circle_is_noticed(place):
    """The check sees an import that does not run when its module is loaded."""
    values = f"{PACKAGE}._core.wire.values"
    assert values in circle_in({**SOURCES, values: f"{place}\n    from .protocol import Setup"})


def private_names(source):
    """Yield each private name that the source reads from an object."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute):
            names = [node.attr]
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "getattr":
            names = [ast.unparse(node.args[1]).strip("'")]
        else:
            continue
        yield from (name for name in names if re.fullmatch(r"_[a-zA-Z]\w*", name))


def test_private_names_of_others_stay_in_marked_files():
    """A file that reads a private name which the package never defines says so, and is listed."""
    everything = "\n".join(SOURCES.values())
    ours = set(re.findall(r"(?:def |class |self\.|cls\.)(_\w+)", everything))
    ours |= set(re.findall(r"(?m)^ *(_\w+)(?::| =)", everything))
    documented = {"_replace", "_asdict", "_fields", "_make", "_exit", "_name_", "_value_"}
    marked = {
        module
        for module, source in SOURCES.items()
        if re.search(r"private\s+(name|attribute)", ast.get_docstring(ast.parse(source)) or "")
    }
    assert sorted(marked) == [f"{PACKAGE}.{name}" for name in MARKED]
    foreign = {m: set(private_names(s)) - ours - documented for m, s in SOURCES.items()}
    assert {m: names for m, names in foreign.items() if names and m not in marked} == {}


def test_supervisor_knows_nothing_of_htcondor():
    """Its source has none of HTCondor's words."""
    words = re.compile(r"htcondor|condor_config|schedd|classad|\bcluster|\bjob", re.IGNORECASE)
    found = {
        module: words.findall(source)
        for module, source in SOURCES.items()
        if part_of(module) == "_core" and module.split(".")[2] in SUPERVISOR
    }
    assert found == {module: [] for module in found} != {}


def test_importing_everything_loads_no_bindings():
    """Names that are computed escape the table, so every module is also run."""
    program = """
        import contextlib, importlib, sys, support
        for name in sys.argv[1:]:
            importlib.import_module(name)
        for name in support.BINDINGS:  # The look-alikes exist only where the real ones do.
            with contextlib.suppress(ImportError):
                importlib.import_module(f"condor_isolate.{name}")
        support.assert_no_bindings()
    """
    modules = [name for name in SOURCES if part_of(name) not in BINDINGS]
    run_program(program, *(name.removesuffix(".__init__") for name in modules))
