"""Puts Python's arguments into the forms that the native half takes."""

import json
import os
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from . import _native

File = str | os.PathLike[str]
# A path; or a name and a text.
Source = str | tuple[str, str]

PROGRAM = [sys.executable, "-m", "railcast"]


def sources(files: Iterable[File | None]) -> list[Source]:
    """A file that holds a line break is taken for a file's text."""
    given = [os.fspath(file) for file in files if file is not None]
    return [
        (f"scenario{place or ''}.toml", file) if "\n" in file else file
        for place, file in enumerate(given)
    ]


def toml(value: object) -> str:
    if isinstance(value, str | bool):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{toml(key)} = {toml(own)}" for key, own in value.items()) + "}"
    if isinstance(value, Iterable):
        return "[" + ", ".join(map(toml, value)) + "]"
    return str(value)


def several(value: object) -> list[object]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def assignment(name: str, key: object, value: object) -> str:
    if isinstance(value, str):
        return f"{key}={value}"
    if name == "vary":
        return f"{key}={','.join(map(toml, several(value)))}"
    return f"{key}={toml(value)}"


def keywords(given: Mapping[str, object]) -> dict[str, object]:
    """Those that are set, each as one value or a list. A mapping becomes its `KEY=VALUE`."""
    plain: dict[str, object] = {}
    for name, value in given.items():
        if isinstance(value, Mapping):
            plain[name] = [assignment(name, key, own) for key, own in value.items()]
        elif isinstance(value, Iterable) and not isinstance(value, str):
            plain[name] = list(value)
        elif value is not None and value is not False:
            plain[name] = value
    return plain


def command(verb: str, files: Sequence[Source], plain: Mapping[str, object]) -> list[str]:
    """The same call as a command, for a page to show."""
    names = [file if isinstance(file, str) else file[0] for file in files]
    words = [
        verb,
        *(f"./{name}" if name.startswith("-") and name != "-" else name for name in names),
    ]
    for name, value in plain.items():
        flag = "--" + name.replace("_", "-")
        if name == "traces":
            words += map(str, several(value))
            continue
        words += [flag] if value is True else [f"{flag}={own}" for own in several(value)]
    return words


def warn(message: str) -> None:
    """Puts it down to the first line outside this package."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    inner = (__package__, "contextlib")
    level = next(
        (place for place, frame in enumerate(frames, 1) if not is_in(frame.f_globals, inner)), 1
    )
    warnings.warn(message, stacklevel=level)


def is_in(module: Mapping[str, object], packages: Iterable[str | None]) -> bool:
    return str(module.get("__name__")).partition(".")[0] in packages


@contextmanager
def calling(words: Sequence[str] = ()) -> Iterator[_native.Call]:
    """A call whose warnings become Python's, once it has succeeded."""
    call = _native.Call(list(words))
    yield call
    for warning in call.warnings:
        warn(warning)
