"""The Scenario object: one reading for many questions, typed results and cancellation."""

import dataclasses
import threading
import time
import typing
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import railcast
from railcast import results

SITE = railcast.init("reference-site")
ANSWERS = {
    "predict": results.Predictions,
    "check": results.Verdicts,
    "baseline": results.Baseline,
    "suite": results.Suite,
    "accept": results.Acceptance,
    "sweep": results.Sweep,
    "search": results.Search,
    "diagnose": results.Diagnosis,
    "calibrate": results.Calibration,
    "compare": results.Changes,
}


def test_a_scenario_is_read_once_and_answers_as_the_functions_do():
    Path("site.toml").write_text(SITE)
    site = railcast.Scenario("site.toml", set={"rails.count": 8})
    Path("site.toml").write_text("no longer a scenario")
    assert site.text == SITE
    for verb in ["predict", "check", "baseline", "describe"]:
        expected = getattr(railcast, verb)(SITE, set={"rails.count": 8})
        assert getattr(site, verb)().data == expected.data
    with pytest.raises(railcast.InputError, match="one of the inputs"):
        site.predict(csv="site.toml", force=True)


def test_replacing_options_gives_another_scenario():
    site = railcast.Scenario(SITE, set={"rails.rate": "200G"})
    ceilings = [
        site.replace(set={"rails.count": count}).predict().results[3].ceiling_gbs
        for count in [4, 8]
    ]
    assert ceilings == [187.5, 375]
    assert site.predict().results[3].ceiling_gbs == 187.5
    assert "rails.rate" in str(site.describe(site.replace(set={"rails.rate": "400G"})))


def test_results_are_typed():
    checked = railcast.Scenario(SITE).check()
    row = checked.results[3]
    assert isinstance(row, results.Checked)
    assert (row.op, row.bottleneck.kind, row.method) == ("all_reduce", "nic", "flow")
    assert row.busbw_gbs == checked["results"][3]["busbw_gbs"]
    assert (row.slowdown, row.logs) == (None, [])
    swept = railcast.sweep(SITE, {"rails.count": [4, 8]}, no_variants=True)
    assert [point.results[3].ceiling_gbs for point in swept.points] == [375, 750]
    with pytest.raises(AttributeError, match="resluts"):
        _ = checked.resluts


@pytest.mark.parametrize("verb", ANSWERS)
def test_every_typed_attribute_is_in_the_schema_with_that_type(verb):
    schema = railcast.schema(verb)
    names = {str: "string", int: "integer", float: "number", bool: "boolean", dict: "object"}

    def choices(node):
        if "$ref" in node:
            return choices(schema["$defs"][node["$ref"].split("/")[-1]])
        inner = [*node.get("anyOf", []), *node.get("oneOf", [])]
        return [node, *(leaf for own in inner for leaf in choices(own))]

    def fits(kind, node):
        nodes = choices(node)
        origin, arguments = typing.get_origin(kind), typing.get_args(kind)
        if type(None) in arguments:
            fits(arguments[0], node)
        elif origin is list:
            fits(arguments[0], next(own["items"] for own in nodes if "items" in own))
        elif origin is typing.Literal:
            listed = {own["const"] for own in nodes if "const" in own}
            # A field that is a string in Rust lists its values in its description.
            assert listed == set(arguments) or all(
                f"`{own}`" in node["description"] for own in arguments
            )
        elif dataclasses.is_dataclass(kind) or kind in ANSWERS.values():
            known = {
                name: own for part in nodes for name, own in part.get("properties", {}).items()
            }
            for name, own in typing.get_type_hints(kind).items():
                fits(own, known[name])
        else:
            assert any(names[origin or kind] in own.get("type", []) for own in nodes), node

    fits(ANSWERS[verb], schema)


LONG = {
    "sweep": (SITE, {}, lambda site: site.sweep({"seed": "1..999999"}, no_variants=True)),
    "packets": (
        SITE,
        {"engine": "packet", "set": {"case.nodes": 16, "case.size": "4G"}, "max_hops": 1e14},
        railcast.Scenario.predict,
    ),
    "diagnose": (
        (
            'node.gpu = "h100-sxm"\nrails = { count = 8, rate = "400G" }\n'
            'case = [{ op = "alltoall", nodes = 24, size = "4G", measured_gbs = 9 }]'
        ),
        {},
        railcast.Scenario.diagnose,
    ),
}


@pytest.mark.parametrize("name", LONG)
def test_cancelling_ends_the_work_itself(name, capfd):
    text, options, ask = LONG[name]
    site = railcast.Scenario(text, **options)
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(ask, site)
        while not answer.done():
            time.sleep(0.2)
            site.cancel()
    # The call raises only once the work has ended.
    assert isinstance(answer.exception(), railcast.Cancelled)
    assert "panicked" not in capfd.readouterr().err
    assert site.describe().ok


def test_threads_share_a_scenario():
    site = railcast.Scenario(SITE)
    answers = []
    threads = [threading.Thread(target=lambda: answers.append(site.check().data)) for _ in "abc"]
    for step in ["start", "join"]:
        for thread in threads:
            getattr(thread, step)()
    assert answers == [railcast.check(SITE).data] * 3


def test_a_log_may_be_text_and_its_warnings_name_the_callers_line(root):
    log = root / "tests/cases/logs/12-logged-gdr-off/gdr.log"
    with pytest.warns(UserWarning, match="scenario2.toml") as caught:
        site = railcast.Scenario(SITE, log.read_text(), "not a log\n")
    assert caught[0].filename == __file__
    assert any(row.logs == ["scenario1.toml"] for row in site.check().results)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"seed": -1}, "invalid value '-1' for '--seed'"),
        ({"engine": "fast"}, "flow, slice or packet"),
        ({"explain": "yes"}, "True or False"),
        ({"profile": 3}, "must be a path"),
        ({"margin": "much"}, "0.05 or 5%"),
        ({"csv": "a.csv"}, "unexpected argument '--csv'"),
    ],
)
def test_a_wrong_keyword_is_named(keywords, message):
    with pytest.raises(railcast.InputError, match=message):
        railcast.Scenario(SITE, **keywords)
