"""Every notebook runs, and so does every command and example in the README and the manual.

Output that a page shows must be what the commands above it print.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest
import railcast

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^(<!-- needs a cluster -->\n)?```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# .ci/run is itself the check of building and testing, and scripts/try-packages that of installing.
BUILDS = (
    "cargo test",
    "NEW_PAPER_TABLE=1 cargo test",
    "cargo bench",
    "cargo install",
    "pip install",
    "scripts/",
    ".ci/run",
)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("file", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda file: file.stem)
def test_a_notebook_runs(file):
    notebook = nbclient.NotebookClient(nbformat.read(file, as_version=4), timeout=300).execute()
    assert any("data" in output for cell in notebook.cells for output in cell.get("outputs", []))


@pytest.mark.parametrize(
    "file", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda file: file.stem
)
def test_a_page_of_the_manual_holds(file):
    for folder in ["scenarios", "validation", "models", "tests/cases"]:
        shutil.copytree(ROOT / folder, folder)
    text = file.read_text()
    for link, heading in re.findall(r"\]\(([^):#]*)(?:#([^)]+))?\)", text):
        target = file.parent / link if link else file
        assert target.exists(), link
        assert not heading or heading in anchors(target), f"{link}#{heading}"
    printed = ""
    for needs_cluster, language, block in BLOCK.findall(text):
        if language == "python":
            subprocess.run([sys.executable, "-c", block], check=True)
        elif language == "toml" and re.search(r"\bgpu = \"", block) and "[[case]]" in block:
            assert railcast.predict(block)["results"]
        elif language == "text" and printed:
            for excerpt in block.split("...\n"):
                assert " ".join(excerpt.split()) in " ".join(printed.split()), printed
        elif language == "sh":
            printed = ""
            for line in block.replace("\\\n", " ").splitlines():
                line = re.sub(r"cargo run (--release )?--(?= )", "railcast", line)
                if needs_cluster:
                    # With no cluster, only its flags can be checked.
                    line = line[line.index("railcast ") :].split(" #")[0].split(" -- ")[0] + " -h"
                if not line.startswith(BUILDS):
                    done = subprocess.run(
                        ["bash", "-c", line], capture_output=True, text=True, check=False
                    )
                    assert done.returncode == 0, f"{line}\n{done.stderr}"
                    printed += done.stdout
