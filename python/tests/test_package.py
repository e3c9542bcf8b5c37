"""The Python package, and the files that other programs read."""

import _thread
import csv
import inspect
import json
import signal
import subprocess
import sys
import threading
import time
import xml.etree.ElementTree as xml
from pathlib import Path

import jsonschema
import pytest
import railcast
import tomllib
import yaml

SITE = railcast.init("reference-site")
ODD = '=1+1 <script>alert("x")</script> 集群 & |*'


def command(*words):
    return subprocess.run(["railcast", *words], capture_output=True, text=True, check=False)


def test_a_verb_answers_as_its_command_does():
    Path("site.toml").write_text(SITE)
    checked = railcast.check("site.toml", set={"rails.count": 8, "fabric.sharp": False})
    words = ["check", "site.toml", "--set", "rails.count=8", "--set", "fabric.sharp=false"]
    assert checked.data == json.loads(command(*words, "--json").stdout)
    assert str(checked) == command(*words).stdout
    assert not checked.ok
    assert checked.to_pandas()["ceiling_gbs"][3] == 750


def test_saving_replaces_only_its_own_files_unless_forced():
    Path("site.toml").write_text(SITE)
    Path("targets.csv").write_text("op,nodes,target\nall_reduce,2,300\n")
    checked = railcast.check("site.toml", letter="letter.md")
    assert "To repeat this" not in Path("letter.md").read_text()
    for ending in ["csv", "json", "txt"]:
        checked.save(f"own.{ending}")
        checked.save(f"own.{ending}")
    with pytest.raises(railcast.InputError, match="--force"):
        checked.save("targets.csv")
    with pytest.raises(railcast.InputError, match="--force"):
        railcast.predict(SITE, csv="targets.csv")
    checked.save("targets.csv", force=True)
    railcast.predict(SITE, csv="letter.md", force=True)
    with pytest.raises(railcast.InputError, match="one of the inputs"):
        checked.save("site.toml", force=True)


def test_errors_are_exceptions_with_the_commands_message():
    Path("site.toml").write_text(SITE)
    with pytest.raises(railcast.InputError) as raised:
        railcast.predict("site.toml", set={"rails.cuont": 8})
    assert (
        f"error: {raised.value}\n" == command("predict", "site.toml", "--set=rails.cuont=8").stderr
    )
    with pytest.raises(railcast.InputError, match="unexpected argument '--sead'"):
        railcast.predict("site.toml", sead=1)


def test_a_long_call_frees_the_gil_and_stops_when_interrupted():
    # Running a notebook may have left its own handler in place.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.3, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        railcast.sweep(SITE, {"seed": "1..999999"}, no_variants=True)
    # Its threads are free again, or this would wait for the whole sweep.
    time.sleep(0.2)
    assert len(railcast.sweep(SITE, {"seed": range(3)}, no_variants=True)["points"]) == 3


def test_a_measurement_takes_a_scenario_and_the_launchers_arguments():
    planned = railcast.measure("nccl", SITE, "-v", launcher="srun", tests="build", dry_run=True)
    assert len(planned["commands"]) == 8
    assert " -v " in planned["commands"][0]


def test_an_interrupted_measurement_starts_no_further_run(monkeypatch):
    for name, script in [("srun", "echo >> started; sleep 1"), ("all_reduce_perf", "")]:
        Path(name).write_text(f"#!/bin/sh\n{script}\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=":")

    def interrupt():
        while not Path("started").exists():
            time.sleep(0.01)
        _thread.interrupt_main()

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        railcast.measure("nccl", railcast.init("two-nodes"), launcher="srun", repeats=3)
    time.sleep(2.5)
    assert Path("started").read_text() == "\n"


def test_a_sweeps_csv_takes_about_the_memory_of_its_json():
    sizes = list(range(1024, 51200, 1024))
    Path("a.toml").write_text(f'node = {{ gpu = "h100-sxm", gpus = 2 }}\ncase = [{{ {sizes = } }}]')

    def peak(output):
        # A child's peak starts from that of its parent, so a small one goes between.
        words = ["railcast", "sweep", "a.toml", "--vary=seed=1..400", output]
        script = (
            "import resource, subprocess\n"
            f"subprocess.run({words}, stdout=subprocess.DEVNULL, check=True)\n"
            "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        )
        return int(subprocess.check_output([sys.executable, "-c", script]))

    assert peak("--csv=a.csv") < 1.5 * peak("--json")


def test_a_scenario_given_as_text_leaves_no_temporary_path():
    railcast.describe(SITE, markdown="p.md")
    assert "\nrailcast describe scenario.toml\n" in Path("p.md").read_text()
    with pytest.raises(railcast.InputError, match="--> scenario.toml, line 1"):
        railcast.describe("nod = 1\n")


@pytest.mark.parametrize(
    "verb", ["predict", "check", "baseline", "sweep", "search", "diagnose", "calibrate"]
)
def test_every_answer_fits_its_schema_and_shows_in_a_notebook(verb):
    answer = getattr(railcast, verb)(SITE)
    jsonschema.validate(answer.data, railcast.schema(verb))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"format": 1}, railcast.schema(verb))
    assert "<h1>2 x 8 H100" in answer._repr_html_()
    assert verb == "diagnose" or len(answer.to_pandas()) >= 8


def test_every_scenario_fits_the_schema_and_a_misspelt_one_does_not(root):
    schema = railcast.schema()
    for file in [*root.glob("scenarios/*.toml"), *root.glob("validation/measured/healthy/*.toml")]:
        jsonschema.validate(tomllib.loads(file.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"node": {"gpu": "h20"}, "case": [{"nodez": 2}]}, schema)


def test_odd_names_stay_text_in_every_form():
    site = f"""name = '{ODD}'
        node.gpu = "h100-sxm"
        nic = [{{ name = '{ODD}' }}]
        case = [{{ nodes = 1, env = {{ NCCL_X = '$(touch owned)' }} }}, {{ nodes = 2, target_gbs = 9 }}]
        variant = [{{ name = '{ODD}' }}]
    """
    railcast.check(site, junit="j.xml", html="p.html", markdown="p.md")
    assert xml.parse("j.xml").find("testsuite").get("name") == ODD
    for page in ["p.html", "p.md"]:
        prose = Path(page).read_text().split("```")[0]
        assert "<script" not in prose and "&lt;script&gt;" in prose and "集群" in prose
    railcast.sweep(site, csv="s.csv", plot="s.svg")
    assert next(csv.DictReader(Path("s.csv").read_text().splitlines()))["variant"] == "'" + ODD
    texts = [element.text.strip() for element in xml.parse("s.svg").iter() if element.text]
    assert any(text.startswith("=1+1 <script>") for text in texts)

    files = {name: f"{name}.out" for name in ["superbench", "superbench_rules", "nhc", "min_bw"]}
    rows = railcast.baseline(site, **files)["results"]
    expected = json.loads(Path("superbench.out").read_text())
    rules = yaml.safe_load(Path("superbench_rules.out").read_text())["superbench"]["rules"]
    one_node, two_nodes = (rules[f"railcast_case_{row['case']}"] for row in rows)
    margin = float(one_node["criteria"].removeprefix("lambda x:x<"))
    floor = expected[one_node["metrics"][0]] * (1 + margin)
    assert floor == pytest.approx(rows[0]["threshold_gbs"], rel=1e-5)
    floor = float(two_nodes["criteria"].removeprefix("lambda x:x<"))
    assert floor == pytest.approx(rows[1]["threshold_gbs"], rel=1e-3)
    assert [line[0] for line in Path("nhc.out").read_text().splitlines()] == ["#", "#", "*"]
    subprocess.run(["bash", "min_bw.out"], capture_output=True, check=False)
    assert not Path("owned").exists()


def test_what_was_public_still_is(root):
    def lines():
        typed = [
            (f"results.{name}", item)
            for name, item in vars(railcast.results).items()
            if getattr(item, "__module__", "") == "railcast.results" and not name.startswith("_")
        ]
        methods = [
            (f"Scenario.{name}", item)
            for name, item in vars(railcast.Scenario).items()
            if not name.startswith("_")
        ]
        top = [(name, getattr(railcast, name)) for name in railcast.__all__]
        for name, item in top + typed + methods:
            yield name
            if inspect.isfunction(item):
                for place, own in enumerate(inspect.signature(item).parameters.values()):
                    yield f"{name}({place if own.kind == own.POSITIONAL_OR_KEYWORD else ''}:{own.name})"
            elif inspect.isclass(item):
                members = [*vars(item), *getattr(item, "__annotations__", [])]
                yield from (f"{name}.{own}" for own in members if not own.startswith("_"))

    assert set(lines()) == set((root / "tests/promised/python.txt").read_text().splitlines())


def test_a_trace_is_replayed_with_typed_figures(tmp_path):
    trace = tmp_path / "workload.txt"
    trace.write_text(
        "HYBRID model_parallel_NPU_group: 8 all_gpus: 16\n1\n"
        "layer -1 1000000 ALLGATHER 4096 0 NONE 0 0 ALLREDUCE 1048576 0\n"
    )
    step = railcast.step(railcast.init("llama3-405b"), trace)
    assert [(call.group, call.ranks) for call in step.calls] == [("tp", 8), ("dp", 2)]
    assert step.recorded.format == "SimAI" and 0.001 < step.step_s < 0.002
