"""A scenario that is read once, and then asked any number of questions."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from . import _native, results
from ._answer import Answer
from ._call import PROGRAM, File, Source, calling, command, keywords, several, sources
from ._options import ENGINE, LIMITS, MODEL, TARGETS, Outputs, ScenarioOptions, Vary

if TYPE_CHECKING:
    from typing_extensions import Unpack

# By verb, the keywords of a scenario that its command has.
READING = {
    "predict": MODEL | ENGINE,
    "check": MODEL | ENGINE | TARGETS | LIMITS,
    "baseline": MODEL | ENGINE | TARGETS | LIMITS,
    "suite": MODEL | LIMITS,
    "accept": MODEL | LIMITS | {"seed"},
    "sweep": MODEL | ENGINE | TARGETS,
    "search": MODEL | ENGINE | TARGETS,
    "diagnose": MODEL | TARGETS | LIMITS | {"seed"},
    "calibrate": MODEL | TARGETS | {"seed"},
    "step": MODEL | {"seed"},
    "describe": MODEL,
}


class Scenario:
    """A cluster and its runs: a scenario's path or text, then any logs; or logs alone.

    It does not change, and several threads may ask it questions at once.
    """

    def __init__(self, scenario: File, *logs: File, **options: Unpack[ScenarioOptions]) -> None:
        self._open(sources([scenario, *logs]), keywords(options), is_scenario=False)

    def _open(self, files: list[Source], options: dict[str, object], *, is_scenario: bool) -> None:
        self._files = files
        self._options = options
        self._calls: set[_native.Call] = set()
        with calling() as call:
            self._opened = _native.Opened(call, files, dict(options), is_scenario)

    @classmethod
    def _of(
        cls, files: list[Source], options: dict[str, object], *, is_scenario: bool = False
    ) -> Scenario:
        scenario = cls.__new__(cls)
        scenario._open(files, options, is_scenario=is_scenario)
        return scenario

    def _ask(
        self, verb: str, given: Mapping[str, object], other: Scenario | None = None
    ) -> _native.Outcome:
        own = keywords(given)
        files = self._files + (other._files if other else [])
        words = command(verb, files, {**only(self._options, READING[verb]), **own})
        if other:
            own["other"] = other._opened
        with calling(words) as call:
            self._calls.add(call)
            try:
                return self._opened.ask(call, verb, own, PROGRAM)
            finally:
                self._calls.remove(call)

    @property
    def text(self) -> str:
        """Its TOML, as it was read or imported, and without `set`."""
        return self._opened.text

    def replace(self, **options: Unpack[ScenarioOptions]) -> Scenario:
        """Reads its files again with these options. `set` adds to the keys that are set already."""
        changed = keywords({**self._options, **options})
        if "set" in options:
            changed["set"] = several(self._options.get("set", [])) + several(changed.get("set", []))
        return self._of(self._files, changed)

    def cancel(self) -> None:
        """From another thread, makes each question that is under way raise `Cancelled`."""
        for call in self._calls.copy():
            call.cancel()

    def predict(
        self,
        *,
        minbytes: int | str | None = None,
        maxbytes: int | str | None = None,
        stepfactor: int | None = None,
        compare_algorithms: bool = False,
        **outputs: Unpack[Outputs],
    ) -> results.Predictions:
        """What will nccl-tests measure?"""
        sizes = {"minbytes": minbytes, "maxbytes": maxbytes, "stepfactor": stepfactor}
        given = {**sizes, "compare_algorithms": compare_algorithms, **outputs}
        return results.Predictions(self._ask("predict", given))

    def check(
        self, *, junit: File | None = None, letter: File | None = None, **outputs: Unpack[Outputs]
    ) -> results.Verdicts:
        """Are the targets possible and met, and the measurements healthy?"""
        return results.Verdicts(self._ask("check", {"junit": junit, "letter": letter, **outputs}))

    def baseline(
        self,
        *,
        false_reject: float | str | None = None,
        fleet: bool = False,
        freeze: File | None = None,
        table: File | None = None,
        superbench: File | None = None,
        superbench_rules: File | None = None,
        superbench_label: str | None = None,
        nhc: File | None = None,
        min_bw: File | None = None,
        **outputs: Unpack[Outputs],
    ) -> results.Baseline:
        """What should the thresholds be?"""
        given = {
            "false_reject": false_reject,
            "fleet": fleet,
            "freeze": freeze,
            "table": table,
            "superbench": superbench,
            "superbench_rules": superbench_rules,
            "superbench_label": superbench_label,
            "nhc": nhc,
            "min_bw": min_bw,
        }
        return results.Baseline(self._ask("baseline", {**given, **outputs}))

    def suite(
        self,
        *,
        size: int | str | None = None,
        output: File | None = None,
        **outputs: Unpack[Outputs],
    ) -> results.Suite:
        """Which runs should an acceptance make, on the hosts of `fabric.hosts`?"""
        return results.Suite(self._ask("suite", {"size": size, "output": output, **outputs}))

    def accept(
        self, *, retest: File | None = None, **outputs: Unpack[Outputs]
    ) -> results.Acceptance:
        """Which hosts may go into service?"""
        return results.Acceptance(self._ask("accept", {"retest": retest, **outputs}))

    def sweep(
        self,
        vary: Vary = None,
        *,
        variant: str | Sequence[str] | None = None,
        no_variants: bool = False,
        slurm: File | None = None,
        shards: int | None = None,
        sbatch: Sequence[str] | None = None,
        **outputs: Unpack[Outputs],
    ) -> results.Sweep:
        """What if? `vary` gives each key its values, or a range such as "2..64:x2"."""
        varied = {"vary": vary, "variant": variant, "no_variants": no_variants}
        shared = {"slurm": slurm, "shards": shards, "sbatch": sbatch}
        return results.Sweep(self._ask("sweep", {**varied, **shared, **outputs}))

    def search(
        self,
        vary: Vary = None,
        *,
        variant: str | Sequence[str] | None = None,
        prices: File | None = None,
        within: float | str | None = None,
        **outputs: Unpack[Outputs],
    ) -> results.Search:
        """What is the cheapest network that meets every target, or keeps a job's step time?"""
        given = {"vary": vary, "variant": variant, "prices": prices, "within": within, **outputs}
        return results.Search(self._ask("search", given))

    def diagnose(self, **outputs: Unpack[Outputs]) -> results.Diagnosis:
        """Why is it slow?"""
        return results.Diagnosis(self._ask("diagnose", outputs))

    def calibrate(
        self, *, output: File | None = None, **outputs: Unpack[Outputs]
    ) -> results.Calibration:
        """Fits the model to a site. `output` is the file that `profile` then takes."""
        return results.Calibration(self._ask("calibrate", {"output": output, **outputs}))

    def step(
        self, *traces: File, timeline: File | None = None, **outputs: Unpack[Outputs]
    ) -> results.Step:
        """How long is a step of its job, or of a traced one, and what does the network cost it?"""
        return results.Step(self._ask("step", {"traces": traces, "timeline": timeline, **outputs}))

    def describe(self, other: Scenario | None = None, **outputs: Unpack[Outputs]) -> Answer:
        """What was understood of the hardware, or how another cluster differs."""
        return Answer(self._ask("describe", outputs, other))


def only(given: Mapping[str, object], names: Collection[str]) -> dict[str, object]:
    return {name: value for name, value in given.items() if name in names}


def ask_once(
    verb: str, files: Iterable[File | None], given: Mapping[str, object]
) -> _native.Outcome:
    """Opens a scenario with the keywords that are for that, and asks it with the rest."""
    plain = keywords(given)
    reading = only(plain, READING[verb])
    asking = only(plain, plain.keys() - reading.keys())
    inputs = sources(files)
    if verb == "describe" and len(inputs) == 2:
        one, other = (Scenario._of([own], reading) for own in inputs)
        return one._ask(verb, asking, other)
    is_scenario = verb in ("predict", "sweep") and not reading.get("targets")
    return Scenario._of(inputs, reading, is_scenario=is_scenario)._ask(verb, asking)
