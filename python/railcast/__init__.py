"""Predicts what nccl-tests will measure on a GPU cluster, and which targets physics forbids.

Each verb is a command of `railcast`, and each keyword is that command's flag. A scenario is a
path, or the text of one. A `Scenario` reads it once, for any number of questions.
"""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from . import _call, _native, results
from ._answer import Answer, Plot
from ._call import File
from ._native import VERSION as __version__
from ._native import Cancelled, Error, InputError, RunError
from ._options import Columns, Files, Options, Outputs, RunOptions, ScenarioOptions, Vary
from ._scenario import Scenario
from ._scenario import ask_once as _ask_once

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = [
    "Answer",
    "Cancelled",
    "Error",
    "InputError",
    "Options",
    "Outputs",
    "Plot",
    "RunError",
    "RunOptions",
    "Scenario",
    "ScenarioOptions",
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
    "results",
    "schema",
    "search",
    "step",
    "suite",
    "sweep",
]


def predict(
    scenario: File,
    *,
    minbytes: int | str | None = None,
    maxbytes: int | str | None = None,
    stepfactor: int | None = None,
    compare_algorithms: bool = False,
    **options: Unpack[RunOptions],
) -> results.Predictions:
    """What will nccl-tests measure?"""
    sizes = {"minbytes": minbytes, "maxbytes": maxbytes, "stepfactor": stepfactor}
    return results.Predictions(
        _ask_once(
            "predict", [scenario], {**sizes, "compare_algorithms": compare_algorithms, **options}
        )
    )


def check(
    scenario: File,
    *logs: File,
    targets: Files = None,
    column: Columns = None,
    size: int | str | None = None,
    junit: File | None = None,
    letter: File | None = None,
    thresholds: File | None = None,
    margin: float | str | None = None,
    **options: Unpack[RunOptions],
) -> results.Verdicts:
    """Are the targets possible and met, and the measurements healthy?"""
    own = {"targets": targets, "column": column, "size": size, "junit": junit, "letter": letter}
    limits = {"thresholds": thresholds, "margin": margin}
    return results.Verdicts(_ask_once("check", [scenario, *logs], {**own, **limits, **options}))


def baseline(
    scenario: File,
    *logs: File,
    false_reject: float | str | None = None,
    targets: Files = None,
    column: Columns = None,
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
) -> results.Baseline:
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
    return results.Baseline(_ask_once("baseline", [scenario, *logs], {**own, **options}))


def suite(
    scenario: File,
    *files: File,
    hosts: str | Sequence[str] | None = None,
    size: int | str | None = None,
    output: File | None = None,
    thresholds: File | None = None,
    margin: float | str | None = None,
    **options: Unpack[Options],
) -> results.Suite:
    """Which runs should an acceptance make? `output` is the scenario that `measure` then takes."""
    own: dict[str, object] = {"size": size, "output": output}
    overrides = _call.several(_call.keywords(options).get("set", []))
    if hosts is not None:
        overrides.append(f"fabric.hosts={hosts if isinstance(hosts, str) else ','.join(hosts)}")
    limits = {"thresholds": thresholds, "margin": margin}
    return results.Suite(
        _ask_once("suite", [scenario, *files], {**own, **limits, **options, "set": overrides})
    )


def accept(
    scenario: File,
    *logs: File,
    retest: File | None = None,
    seed: int | None = None,
    thresholds: File | None = None,
    margin: float | str | None = None,
    **options: Unpack[Options],
) -> results.Acceptance:
    """Which hosts may go into service?"""
    own = {"retest": retest, "seed": seed, "thresholds": thresholds, "margin": margin}
    return results.Acceptance(_ask_once("accept", [scenario, *logs], {**own, **options}))


def sweep(
    scenario: File,
    vary: Vary = None,
    *,
    variant: str | Sequence[str] | None = None,
    no_variants: bool = False,
    targets: Files = None,
    column: Columns = None,
    size: int | str | None = None,
    slurm: File | None = None,
    shards: int | None = None,
    sbatch: Sequence[str] | None = None,
    **options: Unpack[RunOptions],
) -> results.Sweep:
    """What if? `vary` gives each key its values, or a range such as "2..64:x2"."""
    own = {"vary": vary, "variant": variant, "no_variants": no_variants}
    cases = {"targets": targets, "column": column, "size": size}
    shared = {"slurm": slurm, "shards": shards, "sbatch": sbatch}
    given = {**own, **cases, **shared, **options}
    if slurm is None and os.path.isdir(scenario):
        folder, plain = os.fspath(scenario), _call.keywords(given)
        with _call.calling(_call.command("sweep", [folder], plain)) as call:
            return results.Sweep(_native.merge_shards(call, folder, plain))
    return results.Sweep(_ask_once("sweep", [scenario], given))


def search(
    scenario: File,
    vary: Vary = None,
    *,
    variant: str | Sequence[str] | None = None,
    prices: File | None = None,
    within: float | str | None = None,
    targets: Files = None,
    column: Columns = None,
    size: int | str | None = None,
    **options: Unpack[RunOptions],
) -> results.Search:
    """What is the cheapest network that meets every target, or keeps a job's step time?"""
    own = {"vary": vary, "variant": variant, "prices": prices, "within": within}
    cases = {"targets": targets, "column": column, "size": size}
    return results.Search(_ask_once("search", [scenario], {**own, **cases, **options}))


def diagnose(
    scenario: File,
    *logs: File,
    targets: Files = None,
    column: Columns = None,
    seed: int | None = None,
    thresholds: File | None = None,
    margin: float | str | None = None,
    **options: Unpack[Options],
) -> results.Diagnosis:
    """Why is it slow?"""
    own = {"targets": targets, "column": column, "seed": seed}
    limits = {"thresholds": thresholds, "margin": margin}
    return results.Diagnosis(_ask_once("diagnose", [scenario, *logs], {**own, **limits, **options}))


def calibrate(
    scenario: File,
    *logs: File,
    output: File | None = None,
    seed: int | None = None,
    **options: Unpack[Options],
) -> results.Calibration:
    """Fits the model to a site. `output` is the file that `profile` then takes."""
    return results.Calibration(
        _ask_once("calibrate", [scenario, *logs], {"output": output, "seed": seed, **options})
    )


def compare(*folders: File, **options: Unpack[Options]) -> results.Changes:
    """What changed between these folders of logs, oldest first?"""
    files, plain = _call.sources(folders), _call.keywords(options)
    with _call.calling(_call.command("compare", files, plain)) as call:
        return results.Changes(_native.compare(call, files, plain))


def step(
    scenario: File,
    *traces: File,
    timeline: File | None = None,
    seed: int = 0,
    **options: Unpack[Options],
) -> results.Step:
    """How long is a training step, and what does the network cost it? Traces are replayed."""
    own = {"traces": traces, "timeline": timeline, "seed": seed}
    return results.Step(_ask_once("step", [scenario], {**own, **options}))


def describe(scenario: File, other: File | None = None, **options: Unpack[Options]) -> Answer:
    """What was understood of the hardware, or how another cluster differs."""
    return Answer(_ask_once("describe", [scenario, other], options))


def import_(
    *files: File,
    targets: Files = None,
    column: Columns = None,
    size: int | str | None = None,
    models: File | None = None,
) -> str:
    """The text of a scenario, from tools' output, logs and tables of targets."""
    flags = {"targets": targets, "column": column, "size": size, "models": models}
    with _call.calling() as call:
        return str(Answer(_native.import_files(call, _call.sources(files), _call.keywords(flags))))


def init(example: str = "starter") -> str:
    """The text of a commented scenario to start from, or of a shipped example."""
    return _native.example(example)


def measure(
    what: Literal["host", "nccl", "reduction", "all", "fleet"],
    scenario: File | None = None,
    *launcher_arguments: str,
    **flags: object,
) -> Answer:
    """Measures the real hardware. Its keywords are the flags of `railcast measure`."""
    source = next(iter(_call.sources([scenario])), None)
    plain = _call.keywords(flags)
    with _call.calling(_call.command("measure", [what, *_call.sources([scenario])], plain)) as call:
        return Answer(_native.measure(call, what, source, list(launcher_arguments), plain))


def accuracy(folder: File | None = None, **options: Unpack[Options]) -> Answer:
    """How close are predictions to measurements?"""
    path = None if folder is None else os.fspath(folder)
    plain = _call.keywords(options)
    with _call.calling(_call.command("accuracy", _call.sources([path]), plain)) as call:
        return Answer(_native.accuracy(call, path, plain))


def models(name: str | None = None, *, models: File | None = None) -> Answer:
    """The known devices, with their figures and sources."""
    plain = _call.keywords({"models": models})
    with _call.calling(_call.command("models", _call.sources([name]), plain)) as call:
        return Answer(_native.models(call, name, plain))


def schema(subject: str = "scenario") -> dict[str, Any]:
    """The JSON Schema of a scenario, or of a verb's data."""
    loaded: dict[str, Any] = json.loads(_native.schema(subject))
    return loaded
