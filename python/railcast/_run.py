"""Turns Python's arguments into the command line's."""

import json
import os
import sys
import tempfile
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from . import _native
from ._answer import Answer

File = str | os.PathLike[str]

PROGRAM = [sys.executable, "-m", "railcast"]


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


def flags(name: str, value: object) -> list[str]:
    flag = "--" + name.replace("_", "-")
    if value is None or value is False:
        return []
    if value is True:
        return [flag]
    if isinstance(value, Mapping) and name == "vary":
        listed = {
            key: own if isinstance(own, str) else ",".join(map(toml, several(own)))
            for key, own in value.items()
        }
        return [f"{flag}={key}={own}" for key, own in listed.items()]
    if isinstance(value, Mapping):
        return [
            f"{flag}={key}={own if isinstance(own, str) else toml(own)}"
            for key, own in value.items()
        ]
    return [f"{flag}={own}" for own in several(value)]


def run(
    verb: str,
    files: Iterable[File | None],
    options: Mapping[str, object],
    last: Sequence[str] = (),
) -> Answer:
    """A file that holds a line break is taken for the text of a scenario. `last` follows `--`."""
    with tempfile.TemporaryDirectory() as folder:
        scratch = folder + os.sep
        paths: list[str] = []
        for file in (os.fspath(file) for file in files if file is not None):
            if "\n" in file:
                path = Path(folder, f"scenario{len(paths) or ''}.toml")
                path.write_text(file, encoding="utf-8")
                file = str(path)
            is_like_flag = file.startswith("-") and file != "-"
            paths.append(os.path.join(os.curdir, file) if is_like_flag else file)
        words = [word for name, value in options.items() for word in flags(name, value)]
        words += ["--", *last] if last else []
        try:
            outcome = _native.run(PROGRAM, [*verb.split(), *paths, *words], scratch)
        except _native.Error as error:
            raise type(error)(str(error).replace(scratch, "")) from None
    for warning in outcome.warnings:
        warnings.warn(warning.replace(scratch, ""), stacklevel=3)
    return Answer(outcome)
