"""Predicts what nccl-tests will measure on a GPU cluster, and which targets physics forbids.

Each verb is a command of `railcast`, and each keyword is that command's flag. A scenario is a
path, or the text of one.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from ._answer import Answer, Plot
from ._native import VERSION as __version__
from ._native import Error, InputError, RunError
from ._run import File
from ._run import run as _run

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = [
    "Answer",
    "Error",
    "InputError",
    "Options",
    "Plot",
    "RunError",
    "RunOptions",
    "__version__",
    "accept",
    "accuracy",
    "baseline",
    "calibrate",
    "check",
    "compare",
    "describe",
    "diagnose",
    "import_",
    "init",
    "measure",
    "models",
    "predict",
    "schema",
    "search",
    "suite",
    "sweep",
]

_Files = File | Sequence[File] | None
_Columns = str | Sequence[str] | Mapping[str, str] | None
_Vary = Mapping[str, str | Iterable[object]] | None


class Options(TypedDict, total=False):
    """The keywords of every verb that reads a scenario."""

    set: Mapping[str, object]
    profile: File
    without: str
    models: File
    csv: File
    html: File
    markdown: File
    plot: File
    force: bool


class RunOptions(Options, total=False):
    """Those of the verbs that run an engine."""

    engine: Literal["flow", "slice", "packet"]
    seed: int
    seeds: int
    explain: bool
    ports: bool
    history: str
    max_hops: float


def predict(
    scenario: File,
    *,
    minbytes: int | str | None = None,
    maxbytes: int | str | None = None,
    stepfactor: int | None = None,
    compare_algorithms: bool = False,
    **options: Unpack[RunOptions],
) -> Answer:
    """What will nccl-tests measure?"""
    sizes = {"minbytes": minbytes, "maxbytes": maxbytes, "stepfactor": stepfactor}
    return _run(
        "predict", [scenario], {**sizes, "compare_algorithms": compare_algorithms, **options}
    )


def check(
    scenario: File,
    *logs: File,
    targets: _Files = None,
    column: _Columns = None,
    size: int | str | None = None,
    junit: File | None = None,
    letter: File | None = None,
    thresholds: File | None = None,
    margin: float | str | None = None,
    **options: Unpack[RunOptions],
) -> Answer:
    """Are the targets possible and met, and the measurements healthy?"""
    own = {"targets": targets, "column": column, "size": size, "junit": junit, "letter": letter}
    limits = {"thresholds": thresholds, "margin": margin}
    return _run("check", [scenario, *logs], {**own, **limits, **options})


def baseline(
    scenario: File,
    *logs: File,
    false_reject: float | str | None = None,
    targets: _Files = None,
    column: _Columns = None,
    size: int | str | None = None,
    table: File | None = None,
    superbench: File | None = None,
    superbench_rules: File | None = None,
    superbench_label: str | None = None,
    nhc: File | None = None,
    min_bw: File | None = None,
    fleet: bool = False,
    freeze: File | None = None,
    thresholds: File | None = None,
    margin: float | str | None = None,
    **options: Unpack[RunOptions],
) -> Answer:
    """What should the thresholds be?"""
    own = {
        "false_reject": false_reject,
        "targets": targets,
        "column": column,
        "size": size,
        "table": table,
        "superbench": superbench,
        "superbench_rules": superbench_rules,
        "superbench_label": superbench_label,
        "nhc": nhc,
        "min_bw": min_bw,
        "fleet": fleet,
        "freeze": freeze,
        "thresholds": thresholds,
        "margin": margin,
    }
    return _run("baseline", [scenario, *logs], {**own, **options})


def suite(
    scenario: File,
    *files: File,
    hosts: str | Sequence[str] | None = None,
    size: int | str | None = None,
    output: File | None = None,
    thresholds: File | None = None,
    margin: float | str | None = None,
    **options: Unpack[Options],
) -> Answer:
    """Which runs should an acceptance make? `output` is the scenario that `measure` then takes."""
    listed = hosts if hosts is None or isinstance(hosts, str) else ",".join(hosts)
    own = {"hosts": listed, "size": size, "output": output}
    limits = {"thresholds": thresholds, "margin": margin}
    return _run("suite", [scenario, *files], {**own, **limits, **options})


def accept(
    scenario: File,
    *logs: File,
    retest: File | None = None,
    seed: int | None = None,
    thresholds: File | None = None,
    margin: float | str | None = None,
    **options: Unpack[Options],
) -> Answer:
    """Which hosts may go into service?"""
    own = {"retest": retest, "seed": seed, "thresholds": thresholds, "margin": margin}
    return _run("accept", [scenario, *logs], {**own, **options})


def sweep(
    scenario: File,
    vary: _Vary = None,
    *,
    variant: str | Sequence[str] | None = None,
    no_variants: bool = False,
    targets: _Files = None,
    column: _Columns = None,
    size: int | str | None = None,
    slurm: File | None = None,
    shards: int | None = None,
    sbatch: Sequence[str] | None = None,
    **options: Unpack[RunOptions],
) -> Answer:
    """What if? `vary` gives each key its values, or a range such as "2..64:x2"."""
    own = {"vary": vary, "variant": variant, "no_variants": no_variants}
    cases = {"targets": targets, "column": column, "size": size}
    shared = {"slurm": slurm, "shards": shards, "sbatch": sbatch}
    return _run("sweep", [scenario], {**own, **cases, **shared, **options})


def search(
    scenario: File,
    vary: _Vary = None,
    *,
    variant: str | Sequence[str] | None = None,
    prices: File | None = None,
    targets: _Files = None,
    column: _Columns = None,
    size: int | str | None = None,
    **options: Unpack[RunOptions],
) -> Answer:
    """What is the least hardware that meets every target?"""
    own = {"vary": vary, "variant": variant, "prices": prices}
    cases = {"targets": targets, "column": column, "size": size}
    return _run("search", [scenario], {**own, **cases, **options})


def diagnose(
    scenario: File,
    *logs: File,
    targets: _Files = None,
    column: _Columns = None,
    seed: int | None = None,
    thresholds: File | None = None,
    margin: float | str | None = None,
    **options: Unpack[Options],
) -> Answer:
    """Why is it slow?"""
    own = {"targets": targets, "column": column, "seed": seed}
    limits = {"thresholds": thresholds, "margin": margin}
    return _run("diagnose", [scenario, *logs], {**own, **limits, **options})


def calibrate(
    scenario: File,
    *logs: File,
    output: File | None = None,
    seed: int | None = None,
    **options: Unpack[Options],
) -> Answer:
    """Fits the model to a site. `output` is the file that `profile` then takes."""
    return _run("calibrate", [scenario, *logs], {"output": output, "seed": seed, **options})


def compare(*folders: File, **options: Unpack[Options]) -> Answer:
    """What changed between these folders of logs, oldest first?"""
    return _run("compare", folders, options)


def describe(scenario: File, other: File | None = None, **options: Unpack[Options]) -> Answer:
    """What was understood of the hardware, or how another cluster differs."""
    return _run("describe", [scenario, other], options)


def import_(
    *files: File,
    targets: _Files = None,
    column: _Columns = None,
    size: int | str | None = None,
    models: File | None = None,
) -> str:
    """The text of a scenario, from tools' output, logs and tables of targets."""
    flags = {"targets": targets, "column": column, "size": size, "models": models}
    return str(_run("import", files, flags))


def init(example: str = "starter") -> str:
    """The text of a commented scenario to start from, or of a shipped example."""
    return str(_run("init", [example], {}))


def measure(
    what: Literal["host", "nccl", "reduction", "all"],
    scenario: File | None = None,
    *launcher_arguments: str,
    **flags: object,
) -> Answer:
    """Measures the real hardware. Its keywords are the flags of `railcast measure`."""
    return _run(f"measure {what}", [scenario], flags, launcher_arguments)


def accuracy(folder: File | None = None, **options: Unpack[Options]) -> Answer:
    """How close are predictions to measurements?"""
    return _run("accuracy", [folder], options)


def models(name: str | None = None, *, models: File | None = None) -> Answer:
    """The known devices, with their figures and sources."""
    return _run("models", [name], {"models": models})


def schema(subject: str = "scenario") -> dict[str, Any]:
    """The JSON Schema of a scenario, or of a verb's data."""
    loaded: dict[str, Any] = json.loads(str(_run("schema", [subject], {})))
    return loaded
