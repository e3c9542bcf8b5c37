"""The keywords that verbs share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypedDict

from ._call import File

Files = File | Sequence[File] | None
Columns = str | Sequence[str] | Mapping[str, str] | None
Vary = Mapping[str, str | Iterable[object]] | None


class Outputs(TypedDict, total=False):
    """The files that any answer can be written to."""

    csv: File
    html: File
    markdown: File
    plot: File
    force: bool


class _Model(TypedDict, total=False):
    set: Mapping[str, object]
    profile: File
    without: str
    models: File


class _Engine(TypedDict, total=False):
    engine: Literal["flow", "slice", "packet"]
    seed: int
    seeds: int
    explain: bool
    ports: bool
    history: str
    max_hops: float
    fast_forward: bool


class Options(_Model, Outputs, total=False):
    """The keywords of every verb that reads a scenario."""


class RunOptions(Options, _Engine, total=False):
    """Those of the verbs that run an engine."""


class ScenarioOptions(_Model, _Engine, total=False):
    """How a `Scenario` is read and run."""

    targets: Files
    column: Columns
    size: int | str
    thresholds: File
    margin: float | str


MODEL = frozenset(_Model.__annotations__)
ENGINE = frozenset(_Engine.__annotations__)
TARGETS = frozenset({"targets", "column", "size"})
LIMITS = frozenset({"thresholds", "margin"})
