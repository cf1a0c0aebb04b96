"""The text of this package's files, read once when it is imported; see `wire/pinning.py`."""

from __future__ import annotations

import marshal
import os

FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_MARSHAL_VERSION = 4  # Every Python from 3.4 on reads it, and a worker's may not be ours.


def _read_folder() -> dict[str, bytes]:
    sources = {}
    for folder, subfolders, names in os.walk(FOLDER):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        for path in (f"{folder}/{name}" for name in names if name.endswith(".py")):
            try:
                with open(path, "rb", buffering=0) as file:
                    sources[path[len(FOLDER) + 1 :]] = file.read()
            except FileNotFoundError:
                continue  # An editor's lock file is a link to nowhere.
    return sources


def _read_archive(path: str) -> dict[str, bytes]:
    import zipfile

    prefix = f"{os.path.relpath(FOLDER, path)}/"
    with zipfile.ZipFile(path) as archive:
        names = (name for name in archive.namelist() if name.startswith(prefix))
        return {name[len(prefix) :]: archive.read(name) for name in names if name.endswith(".py")}


def is_for_workers(path: str) -> bool:
    """Whether a worker may import the file with this relative path."""
    if path.endswith("/__init__.py"):
        return path.startswith("_") and not path.startswith("_cli/")
    return "/worker" in path or path.startswith("_core/wire/")


def _read_package() -> dict[str, bytes]:
    archive = getattr(__spec__.loader, "archive", None)  # Only the importer of zip files has this.
    if archive:
        return _read_archive(archive)
    return _read_folder()


#: By relative path. It is empty where only bytecode is installed, which is then imported as usual.
SOURCES = _read_package()
#: The files that a worker runs, as it is sent them.
FOR_WORKERS = marshal.dumps(
    {path: text for path, text in SOURCES.items() if is_for_workers(path)},
    _MARSHAL_VERSION,
)
