"""The answers of verbs, with their main figures as typed attributes.

Each attribute is the JSON key of its name, which `railcast.schema(verb)` describes. The rest of
the JSON is in `answer.data`.
"""

from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin, get_type_hints

from ._answer import Answer

_hints = cache(get_type_hints)


def _typed(kind: Any, value: Any) -> Any:
    """The JSON leaves out a list that is empty, and a figure that is not known."""
    if get_origin(kind) is list:
        return [_typed(get_args(kind)[0], item) for item in value or []]
    record = next((own for own in (kind, *get_args(kind)) if is_dataclass(own)), None)
    if value is None or not isinstance(record, type):
        return value
    hints = _hints(record)
    return record(*(_typed(hints[own.name], value.get(own.name)) for own in fields(record)))


class _Typed(Answer):
    # Hidden from type checkers, which would otherwise accept any name.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name not in _hints(type(self)):
                raise AttributeError(f"{type(self).__name__} has no attribute {name!r}", name=name)
            value = _typed(_hints(type(self))[name], self.data.get(name))
            setattr(self, name, value)
            return value


@dataclass(frozen=True)
class Bottleneck:
    """What limits a call."""

    kind: Literal["nic", "nvlink", "pcie", "fabric", "channel", "host", "memory", "latency"]
    name: str
    utilization: float


@dataclass(frozen=True)
class Prediction:
    """One case at one size. Bandwidths are in GB/s."""

    case: int
    op: str
    nodes: int
    gpus_per_node: int
    size_bytes: int
    time_us: float
    algbw_gbs: float
    busbw_gbs: float
    low_gbs: float
    high_gbs: float
    ceiling_gbs: float
    ceiling_reason: str
    algorithm: str
    protocol: str
    bottleneck: Bottleneck
    evidence: Literal["validated", "calibrated", "extrapolated"]
    method: Literal["flow", "slice", "packet"] | None
    slowdown: float | None
    alone_us: float | None
    repeats: int | None
    assumed: list[str]
    notes: list[str]


@dataclass(frozen=True)
class Checked(Prediction):
    """A prediction, with its verdicts."""

    target_gbs: float | None
    measured_gbs: float | None
    threshold_gbs: float | None
    meets_target: bool | None
    gap_percent: float | None
    target_verdict: Literal["impossible", "unlikely", "marginal", "safe", "undecided"] | None
    measured_verdict: (
        Literal["failed", "inconsistent", "mismatch", "slow", "healthy", "unstable", "undecided"]
        | None
    )
    hosts: list[str]
    logs: list[str]
    settled_by: str | None


@dataclass(frozen=True)
class Threshold(Prediction):
    """A prediction, with the least busbw that passes."""

    threshold_gbs: float
    reference_gbs: float
    basis: str
    detects_loss_percent: float
    measured_gbs: float | None
    passes: bool | None


@dataclass(frozen=True)
class StepCall:
    """A step's calls of one group, operation and size."""

    group: str
    op: str
    ranks: int
    size_bytes: int | None
    count: float
    time_us: float | None
    recorded_us: float | None
    bottleneck: Bottleneck | None


@dataclass(frozen=True)
class RecordedGroup:
    """A traced group's calls, against their predictions."""

    group: str
    members: list[int]
    hosts: list[str]
    slowdown: float
    verdict: Literal["as-predicted", "slow", "undecided", "faster"]
    advice: str | None


@dataclass(frozen=True)
class Recorded:
    """What the traces of a job show."""

    format: str
    steps_s: list[float]
    groups: list[RecordedGroup]


@dataclass(frozen=True)
class StepTime:
    """A job's step at one point of a sweep or a search."""

    step_s: float
    low_s: float
    high_s: float
    tokens_per_s_per_gpu: float | None
    exposed_s: dict[str, float]


@dataclass(frozen=True)
class Point:
    """The predictions under one setting of a sweep."""

    variant: str | None
    set: dict[str, Any]
    results: list[Prediction]
    change_percent: list[float | None]
    step_us: float | None
    error: str | None
    step: StepTime | None = None


@dataclass(frozen=True)
class Hardware:
    """What a design is built of."""

    switches: int
    nics: int
    cables: int
    optics: int
    nic_gbit_s: float
    cost: float | None
    copper_cables: int = 0
    long_optics: int = 0
    watts: float | None = None


@dataclass(frozen=True)
class Design:
    """One design that a search tried."""

    variant: str | None
    set: dict[str, Any]
    hardware: Hardware | None
    out_of_range: list[int]
    safe: bool
    worst_percent: float | None
    error: str | None
    step: StepTime | None = None
    slowdown_percent: float | None = None
    tokens_per_s_per_cost: float | None = None


@dataclass(frozen=True)
class Cause:
    """One explanation of the slow runs."""

    cause: str
    where: str
    probability: float
    proven: bool
    gain_percent: float
    set: list[str]
    evidence: list[str]
    check: str


@dataclass(frozen=True)
class Estimate:
    """One fitted parameter."""

    name: str
    meaning: str
    unit: str
    prior: float
    value: float | None
    low: float | None
    high: float | None
    looks_faulty: bool


@dataclass(frozen=True)
class HostVerdict:
    """Whether one host may go into service."""

    host: str
    status: Literal["fail", "suspect", "untested", "pass"]
    reasons: list[str]
    logs: list[str]
    cause: str | None
    adapter: str | None
    leaf: str | None


@dataclass(frozen=True)
class PlannedRun:
    """A run of nccl-tests that is yet to be made."""

    purpose: str
    op: str
    hosts: list[str]
    sizes_bytes: list[int]
    round: int


@dataclass(frozen=True)
class Change:
    """A change beyond noise, over a range of sizes."""

    op: str
    nodes: int
    gpus_per_node: int
    hosts: list[str]
    from_bytes: int
    to_bytes: int
    change_percent: float
    since: str
    expected_percent: float | None


class Predictions(_Typed):
    """The answer of `predict`."""

    results: list[Prediction]
    step_us: float | None


class Verdicts(_Typed):
    """The answer of `check`."""

    results: list[Checked]


class Baseline(_Typed):
    """The answer of `baseline`."""

    results: list[Threshold]
    false_reject: float


class Suite(_Typed):
    """The answer of `suite`."""

    scenario: str
    runs: list[PlannedRun]
    duration_s: float


class Acceptance(_Typed):
    """The answer of `accept`."""

    hosts: list[HostVerdict]
    drain: str
    hold: str
    retest: list[PlannedRun]


class Sweep(_Typed):
    """The answer of `sweep`."""

    base: Point
    points: list[Point]


class Search(_Typed):
    """The answer of `search`. Its numbers are places among `designs`."""

    designs: list[Design]
    least_in_range: int | None
    least_safe: int | None
    nearest: int | None
    fastest: int | None
    most_tokens_for_the_money: int | None


class Step(_Typed):
    """The answer of `step`."""

    step_s: float
    low_s: float
    high_s: float
    tokens_per_s_per_gpu: float | None
    utilization: float | None
    exposed_s: dict[str, float]
    calls: list[StepCall]
    recorded: Recorded | None


class Diagnosis(_Typed):
    """The answer of `diagnose`."""

    verdict: Literal["slow", "failed", "undecided", "inconsistent", "healthy"]
    slow_cases: list[int]
    causes: list[Cause]
    remarks: list[str]


class Calibration(_Typed):
    """The answer of `calibrate`."""

    parameters: list[Estimate]
    profile: str


class Changes(_Typed):
    """The answer of `compare`."""

    changes: list[Change]
    new_failures: list[str]
