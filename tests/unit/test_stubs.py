"""The drop-in's type stubs have the public names of the real bindings, and no others.

Both sides are described by a dict whose keys are dotted names, such as "Schedd.query". The value is
the list of parameter names for a function, the number for a member of a standard enum, and None for
anything else. Functions that `inspect` cannot read, which includes all of v1, also have None.
"""

import ast
import functools
import importlib.metadata
import json

import pytest

from support import ROOT, run_program

MODULES = [
    pytest.param("htcondor2", marks=pytest.mark.v2),
    pytest.param("classad2", marks=pytest.mark.v2),
    pytest.param("htcondor", marks=pytest.mark.v1),
    pytest.param("classad", marks=pytest.mark.v1),
]

#: The release that each stub describes.
REFERENCE = {"htcondor2": (25, 14), "classad2": (25, 14), "htcondor": (24, 12), "classad": (24, 12)}

#: Real names that no program should use: a stray import, and v2's extension modules.
LEFT_OUT = {"Optional", "htcondor2_impl", "classad2_impl"}

#: Names that the stubs have although a freshly imported module does not show them.
SUBMODULES = {"dags", "htchirp", "personal"}
EXTRA_NAMES = {
    "htcondor2": SUBMODULES | {"DAGMan.ContactInfo.addr", "DAGMan.ContactInfo.secret"},
    "htcondor": SUBMODULES,
}

#: `key` is our addition. The bindings take `ad_type` from `**kwargs`.
EXTRA_PARAMETERS = {"Schedd.submit": ["key"], "Schedd.jobEpochHistory": ["ad_type"]}

DESCRIBE_BINDINGS = """
    import enum, importlib, inspect, json, keyword, sys

    def members(cls):
        names = set(getattr(cls, "__members__", ()))
        for base in cls.__mro__:
            if base.__module__.startswith(("htcondor", "classad", "Boost")):
                names.update(vars(base))
        if not is_v2 or issubclass(cls, enum.Enum):
            names.discard("__init__")
        return names

    def describe(owner, names, prefix=""):
        for name in names:
            if keyword.iskeyword(name) or (name.startswith("_") and name != "__init__"):
                continue
            value = getattr(owner, name)
            found[prefix + name] = None
            if inspect.isclass(value):
                describe(value, members(value), f"{prefix}{name}.")
            elif isinstance(value, enum.Enum):
                found[prefix + name] = value.value
            elif is_v2 and inspect.isfunction(value):
                found[prefix + name] = list(inspect.signature(value).parameters)

    is_v2 = sys.argv[1].endswith("2")
    module = importlib.import_module(sys.argv[1])
    found = {}
    describe(module, dir(module))
    print(json.dumps(found))
"""


@functools.cache
def real_names(module):
    done = run_program(DESCRIBE_BINDINGS, module, env={"CONDOR_CONFIG": "/dev/null"})
    return {name: value for name, value in json.loads(done.stdout).items() if name not in LEFT_OUT}


@functools.cache
def installed_release():
    major, minor = importlib.metadata.version("htcondor").split(".")[:2]
    return int(major), int(minor)


def parse_stub(module):
    return ast.parse((ROOT / "condor_isolate" / f"{module}.pyi").read_text())


@functools.cache
def stub_names(module):
    body = parse_stub(module).body
    classes = {node.name: node for node in body if isinstance(node, ast.ClassDef)}
    return {name: value for name, value in describe(body, classes).items() if is_public(name)}


def is_public(dotted_name):
    return not any(
        part.startswith("_") for part in dotted_name.removesuffix(".__init__").split(".")
    )


def describe(body, classes):
    """Describe the names that the statements of a module or a class define."""
    found = {}
    for node in body:
        if isinstance(node, ast.ClassDef):
            found.update(describe_class(node.name, node, classes))
        elif isinstance(node, ast.FunctionDef):
            found[node.name] = parameters(node.args)
        elif isinstance(node, ast.AnnAssign):
            found[node.target.id] = None
        elif isinstance(node, ast.ImportFrom):
            # A stub exports an import only in the form `import x as x`.
            found.update({each.name: None for each in node.names if each.asname == each.name})
        elif isinstance(node, ast.Assign):
            name = node.targets[0].id
            source = ast.unparse(node.value)
            if source in classes:
                found.update(describe_class(name, classes[source], classes))
            elif source.lstrip("-").isdigit():
                found[name] = int(source)
            else:
                found[name] = None
    return found


def describe_class(name, node, classes):
    """Describe a class, with the members that it inherits from other classes of the stub."""
    members = {}
    for base in map(ast.unparse, node.bases):
        if base in classes:
            members.update(describe(classes[base].body, classes))
    members.update(describe(node.body, classes))
    return {name: None, **{f"{name}.{member}": value for member, value in members.items()}}


def parameters(args):
    every = [*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg]
    return [each.arg for each in every if each is not None]


def skip_unless_reference(module):
    if installed_release() != REFERENCE[module]:
        pytest.skip("the stub describes another release of the bindings")


@pytest.mark.parametrize("module", MODULES)
def test_stub_has_no_catch_all(module):
    """With a `__getattr__`, a checker would accept any misspelt name."""
    functions = [node for node in ast.walk(parse_stub(module)) if isinstance(node, ast.FunctionDef)]
    assert "__getattr__" not in [function.name for function in functions]


@pytest.mark.parametrize("module", MODULES)
def test_stub_has_every_real_name(module):
    real = real_names(module)
    assert {"Schedd.query", "ClassAd.lookup"} & real.keys(), "the listing found no methods"
    assert sorted(real.keys() - stub_names(module).keys()) == []


@pytest.mark.v2
@pytest.mark.parametrize("module", ["htcondor2", "classad2"])
def test_stub_has_every_real_parameter(module):
    stub = stub_names(module)
    missing = []
    for name, real in real_names(module).items():
        if isinstance(real, list):
            declared = stub.get(name) or []
            missing += [f"{name}({each})" for each in real if each not in declared]
    assert missing == []


@pytest.mark.parametrize("module", MODULES)
def test_stub_invents_no_name(module):
    skip_unless_reference(module)
    invented = stub_names(module).keys() - real_names(module).keys()
    # The constructors of v1 are not listed, as each class has one whether or not it can be called.
    invented = {name for name in invented if not name.endswith(".__init__")}
    assert invented == EXTRA_NAMES.get(module, set())


@pytest.mark.parametrize("module", MODULES)
def test_stub_has_the_real_order_of_parameters_and_enum_values(module):
    skip_unless_reference(module)
    stub = stub_names(module)
    for name, real in real_names(module).items():
        declared = stub.get(name)
        if isinstance(declared, list):
            declared = [each for each in declared if each not in EXTRA_PARAMETERS.get(name, [])]
        assert real is None or declared == real, name
