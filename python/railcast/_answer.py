"""What a verb returns."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

from . import _native

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, repr=False)
class Plot:
    """A picture that a notebook shows."""

    svg: str

    def _repr_svg_(self) -> str:
        return self.svg


class Answer:
    """A command's answer. It is indexed as its JSON is, and prints as the command does."""

    def __init__(self, outcome: _native.Outcome) -> None:
        self._outcome = outcome

    @cached_property
    def data(self) -> dict[str, Any]:
        """What `--json` prints."""
        data: dict[str, Any] = json.loads(self._outcome.render("json"))
        return data

    @property
    def notes(self) -> list[str]:
        """What the model left out or took for granted."""
        return self._outcome.notes

    @property
    def ok(self) -> bool:
        """Whether the command would exit with status 0."""
        return self._outcome.status == 0

    def __getitem__(self, key: str) -> Any:
        return self.data[key]

    def to_pandas(self) -> pandas.DataFrame:
        """Its main list, with the columns of `--csv`."""
        import pandas

        return pandas.DataFrame(json.loads(self._outcome.render("rows")))

    def plot(self) -> Plot:
        """Its plots, as one picture."""
        return Plot(self._outcome.render("svg").decode())

    def save(self, path: str | PathLike[str], *, force: bool = False) -> None:
        """Writes it as .html, .md, .csv, .json, .txt, .svg or .png, whole or not at all.

        Without `force`, it replaces only an empty file, or one of that form that railcast wrote.
        """
        self._outcome.save(path, force)

    def __repr__(self) -> str:
        return self._outcome.render("txt").decode()

    def _repr_html_(self) -> str:
        return self._outcome.render("fragment").decode()
