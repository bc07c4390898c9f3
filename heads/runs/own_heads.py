"""Heads that are not installed: `FILE.py:CLASS`, or a class that Python has at hand.

A run names its head, and may come from anywhere. So a file is run only if the user has named it on this machine.
"""

import hashlib
import inspect
import runpy
from contextlib import suppress
from pathlib import Path

from morn.heads.models import head_class
from morn.heads.models.base import Head
from morn.pipeline.errors import MornError, gist
from morn.pipeline.outputs import replacing
from morn.pipeline.usercache import user_cache

type HeadChoice = str | type[Head]

_loaded: dict[str, type[Head]] = {}


def name_head(head: HeadChoice, recorded: str | None = None) -> str:
    """The name of a head that the user chose. With `recorded`, it stands for the head that a run has by that name."""
    if isinstance(head, str) and not is_own(head):
        return head
    if isinstance(head, str):
        file, _, own_name = head.rpartition(":")
        name = f"{Path(file).resolve()}:{own_name}"
        kind = _loaded.get(name) if not Path(file).is_file() else None
        _loaded[name] = kind or _load(name)
    else:
        name = f"{_file_of(head)}:{_checked(head, repr(head)).__name__}"
        _loaded[name] = head
    _loaded[recorded or name] = _loaded[name]
    if name.rpartition(":")[0].endswith(".py"):
        with suppress(MornError), replacing(_consent(recorded or name)) as place:
            place.write_text(name, encoding="utf-8")
    return recorded or name


def find_head(name: str) -> type[Head]:
    if not is_own(name):
        return head_class(name)
    if name not in _loaded:
        if not _consent(name).is_file():
            raise MornError(
                f"This needs the head {name}, which is code of its author's. If you trust it, name it once: "
                f"morn-eval RUN --head FILE.py:{short_name(name)}"
            )
        _loaded[name] = _load(_consent(name).read_text(encoding="utf-8"))
    return _loaded[name]


def is_own(name: str) -> bool:
    return ":" in name or name.endswith(".py")


def short_name(name: str) -> str:
    return name.rpartition(":")[2]


def _file_of(kind: type) -> str:
    """A script or a notebook cannot be run again for its class, nor can a function."""
    if getattr(kind, "__module__", "__main__") != "__main__" and "." not in kind.__qualname__:
        with suppress(TypeError, OSError):
            return str(Path(inspect.getfile(kind)).resolve())
    return "python"


def _load(name: str) -> type[Head]:
    file, _, own_name = name.rpartition(":")
    if not file.endswith(".py") or not Path(file).is_file():
        raise MornError(f"A head of your own is FILE.py:CLASS, and there is no such file in {name}.")
    try:
        names = runpy.run_path(file, run_name=Path(file).stem)
    except Exception as error:
        raise MornError(f"{file} could not be run: {type(error).__name__}: {gist(error)}") from error
    return _checked(names.get(own_name), name)


def _checked(kind: object, name: str) -> type[Head]:
    if not (isinstance(kind, type) and issubclass(kind, Head)):
        raise MornError(f"{name} is not a subclass of morn.heads.Head.")
    return kind


def _consent(name: str) -> Path:
    return user_cache() / "heads" / hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:32]
