"""Read a user's description of a job, and write it in the submit language.

A description is a mapping, text in the submit language, the path of a submit file, or a `Submit`.
`read` turns each into a `Description`. A value must never become a further command, so whatever
HTCondor cannot carry in a value, such as a line break, is refused here.
"""

from __future__ import annotations

import codecs
import math
import os
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from .._ads.classad import ClassAd, ExprTree, Value
from .._core.options import plain_number
from . import quoting
from .quoting import Quoted
from .worker.items import NOTHING, SEPARATOR
from .worker.language import INCLUDE, SUBMIT_FILE, queue_statements

NAME = re.compile(r"\+?[A-Za-z_][A-Za-z0-9_.-]*")
_FORBIDDEN = re.compile(f"[\n\r\0{SEPARATOR}\ud800-\udfff]")
#: The commands whose value is an expression, in which any number may stand.
EXPRESSION = r"(?:(?:my\.|\+)[\w.]+|rank|requirements)"
_FILE_LIST = re.compile(r"(?!should_)\w+_files|transfer(in|out)putfiles|transfer_common_input")
_INPUT_FILES = re.compile(r"(?i)transfer_?input_?files")
# A queue statement that asks for some other number of jobs than 1.
_NUMBERED = re.compile(r"(?im)^[ \t]*queue[ \t]+(?!0*1[ \t]*$)([^a-z_=\s]|\w+\()")


class UnwritableNumber(str):
    """Python's text for a number that a ClassAd would read as something else, such as "inf"."""

    def as_expression(self, owner: object) -> str:
        """The number as a ClassAd writes it. `owner` is the name for an error."""
        if self.lstrip("-").isdigit():
            raise ValueError(f"the value of {owner!r} is beyond the 64 bits of a ClassAd's integer")
        return f'real("{self.upper()}")'


class Description(NamedTuple):
    """Either commands, as names and values, or the `source` text."""

    names: tuple[str, ...] = ()
    values: tuple[str, ...] = ()
    source: str | None = None
    #: The name of the file that `source` came from, if the jobs may depend on it.
    file: str | None = None
    #: The values as Python prints them, if any of them had to be rewritten for HTCondor.
    printed: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        if self.source is None:
            return written(zip(self.names, self.values))
        if self.file:
            return written([(SUBMIT_FILE, self.file)]) + self.source
        return self.source

    @property
    def depends_on_files(self) -> bool:
        """Whether the same commands can give another job, by an include or $(SUBMIT_FILE)."""
        if self.source is None:
            return False
        return bool(self.file or INCLUDE.search(self.source))

    def identity(self) -> object:
        """What a key's digest is taken of. A stored format: it must never change."""
        if self.source:
            return self.source
        values = self.printed or self.values
        return sorted(zip(map(str.lower, self.names), values))


def identity_of(job: Description, count: int | None, rows: list[dict[str, str]] | None) -> object:
    """Says which jobs a submit is of, for its key. A stored format: it must never change."""
    # 1 stands for no count, so a count of 1 that overrides the queue statement's number is 0.
    if count == 1 and not rows and job.source and _NUMBERED.search(job.source):
        count = 0
    elif not count:
        count = 1
    items = [sorted(row.items()) for row in rows or ()]
    return [job.identity(), count, items]


# Reading each kind of description


def read(given: object) -> Description:
    """Raises `TypeError` or `ValueError` for a mistake, and `OSError` for an unreadable file."""
    if type(given) is dict:
        return _from_mapping(given)
    if hasattr(given, "_as_description"):  # the drop-in's Submit
        return _from_submit(*given._as_description())
    if isinstance(given, os.PathLike):
        return _from_file(given)
    if isinstance(given, str):
        if "=" not in given and not queue_statements(given):
            raise ValueError(
                f"{given!r:.80} has no submit command; for a file, pass a pathlib.Path"
            )
        return _from_text(given)
    if not isinstance(given, Mapping):
        raise TypeError(
            "a description is a mapping, submit-language text, a Path or a Submit, not "
            + type(given).__name__
        )
    statement = ""
    if hasattr(given, "getQArgs"):  # the bindings' own Submit
        statement = given.getQArgs()
    return _from_submit({key: given[key] for key in given}, statement)


def check_spoolable(given: object) -> None:
    """Refuse a list of input files that spooling would change. `read` has accepted `given`."""
    if not isinstance(given, Mapping):
        return
    for key, value in given.items():
        if isinstance(value, (list, tuple)) and _INPUT_FILES.fullmatch(name_of(key)):
            for path in value:
                quoting.check_spoolable(text_of(key, path))


def _from_file(path: os.PathLike[Any]) -> Description:
    description = _from_text(_file_text(path))
    if SUBMIT_FILE in description.text.upper() or description.depends_on_files:
        return description._replace(file=text_of(SUBMIT_FILE, path))
    return description


def _file_text(path: os.PathLike[Any]) -> str:
    with open(path, "rb") as file:
        data = file.read()
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    lines = []
    for number, line in enumerate(data.removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        errors = "strict"
        if line.lstrip().startswith(b"#"):  # A comment may be in any encoding.
            errors = "replace"
        try:
            lines.append(line.decode("utf-8", errors))
        except UnicodeDecodeError:
            raise ValueError(f"line {number} of {os.fsdecode(path)} is not UTF-8") from None
    return "\n".join(lines)


def _from_text(text: str) -> Description:
    text = re.sub(r"\r\n?", "\n", text.lstrip("\ufeff")).rstrip("\n") + "\n"
    if not text.strip():
        raise ValueError("the description is empty")
    if found := re.search("[\0\ud800-\udfff]", text):
        raise ValueError(f"the description has the character {found[0]!r}; save it as UTF-8")
    if len(queue_statements(text)) > 1:
        raise ValueError(
            "the description has several queue statements, and the bindings would drop all but "
            "the first; submit each part on its own"
        )
    return Description(source=text)


def _from_submit(commands: dict[Any, Any], statement: str) -> Description:
    description = _from_mapping(commands)
    if statement:
        return _from_text(f"{description.text}queue {statement}")
    return description


def _from_mapping(mapping: dict[Any, Any]) -> Description:
    if not mapping:
        raise ValueError("the description is empty")
    # `submit_many` comes here for every job, so values that are all plain text take no Python loop.
    try:
        values = tuple(map(str.strip, mapping.values()))
        is_plain = "".join(mapping.values()).isprintable()
    except TypeError:
        is_plain = False
    names = _names(tuple(mapping))
    if is_plain:
        return Description(names, values)
    return _from_any_values(names, mapping)


def _from_any_values(names: tuple[str, ...], mapping: dict[str, object]) -> Description:
    printed: list[str] = []
    unwritable = {}
    for name, (key, value) in zip(names, mapping.items()):
        if type(value) is not str and _is_structure(value):  # The check for a Mapping is slow.
            text = _structured(name, value, mapping)
        else:
            text = text_of(key, value)
        if type(text) is UnwritableNumber:
            unwritable[len(printed)] = text
        if type(text) is not Quoted:  # Stripping would make it a plain `str`.
            text = text.strip(" \t")
        printed.append(text)
    if not unwritable:
        return Description(names, tuple(printed))

    values = printed.copy()
    for index, number in unwritable.items():
        if re.fullmatch(EXPRESSION, names[index].lower()):
            values[index] = number.as_expression(names[index])
    return Description(names, tuple(values), printed=tuple(printed))


def _is_structure(value: object) -> bool:
    return isinstance(value, (list, tuple, Mapping)) and not isinstance(value, ClassAd)


def _structured(name: str, value: Any, job: dict[str, object]) -> str:
    """The text for a list or a mapping, with which each element reaches the job as it is."""

    def text(element: object) -> str:
        plain = text_of(name, element)
        if "$$(" not in plain or _is_in_scheduler_universe(job):  # Such a job is never matched.
            return plain
        return quoting.hidden_from_matching(plain)

    command = name.lower()
    if isinstance(value, Mapping):
        if command in ("environment", "env"):
            return quoting.environment({text(key): text(each) for key, each in value.items()})
    elif command in ("arguments", "args"):
        return quoting.arguments([text(each) for each in value])
    elif _FILE_LIST.fullmatch(command):
        return quoting.files(name, [text_of(name, each) for each in value])
    raise TypeError(
        f"the value of {name!r} must be text, a number or a path, not {type(value).__name__}; only "
        "arguments and lists of files take a list, and only environment takes a mapping"
    )


def _is_in_scheduler_universe(job: dict[str, object]) -> bool:
    universes = (str(value) for key, value in job.items() if key.strip().lower() == "universe")
    return any(universe.strip().lower() in ("scheduler", "7") for universe in universes)


@lru_cache(256)
def _names(keys: tuple[object, ...]) -> tuple[str, ...]:
    return tuple(map(name_of, keys))


# Writing names and values


def written(commands: Iterable[tuple[str, str]]) -> str:
    """The commands as lines. A backslash that ends a value is kept from continuing its line."""
    text = "".join([f"{name} = {value}\n" for name, value in commands])
    return text.replace("\\\n", f"\\{NOTHING}\n")


@lru_cache(4096)
def name_of(key: object) -> str:
    """The name of the command that a mapping's key stands for. "+X" becomes "MY.X"."""
    if not isinstance(key, str):
        raise TypeError(f"a command's name must be text, not {key!r}")
    if key.strip().lower() == "queue":
        raise ValueError("a mapping cannot hold a queue statement; pass count= or itemdata=")
    if not NAME.fullmatch(key.strip(" ")):
        raise ValueError(f"{key!r} cannot be the name of a submit command")
    return key.strip(" ").replace("+", "MY.")


def text_of(key: object, value: object) -> str:
    """A single value as text that stays on its line. `key` is the name for errors."""
    if type(value) is not str:
        value = plain_number(value)
        if isinstance(value, os.PathLike):
            value = os.fsdecode(value)
        elif isinstance(value, ClassAd):
            value = repr(value)
        elif isinstance(value, str):
            value = str.__str__(value)
        elif isinstance(value, (int, float, ExprTree)):
            value = _printed(value)
        else:
            kind = type(value).__name__
            raise TypeError(f"the value of {key!r} must be text, a number or a path, not {kind}")
    if not value.isprintable() and (found := _FORBIDDEN.search(value)):
        what = f"the character {found[0]!r}"
        if found[0] in "\r\n":
            what = "a line break"
        raise ValueError(f"the value of {key!r} has {what}, which HTCondor cannot carry")
    return value


def expression_of(attribute: str, value: object) -> str:
    """The ClassAd expression for a value that `edit` gives to an attribute."""
    text = _printed(plain_number(value))
    if isinstance(text, UnwritableNumber):
        return text.as_expression(attribute)
    return text


def _printed(value: object) -> str:
    if isinstance(value, Value):  # `str` would give the member's number.
        return value.name.lower()
    if isinstance(value, float) and not math.isfinite(value):
        return UnwritableNumber(float(value))
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return UnwritableNumber(int(value))
    return str(value)
