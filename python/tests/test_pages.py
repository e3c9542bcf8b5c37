"""Every kind of page, in Chromium."""

import shutil
from pathlib import Path

import pytest
import railcast
from playwright.sync_api import sync_playwright

SITE = railcast.init("reference-site")
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 844}
FLEET = Path(__file__).parents[2] / "tests/cases/fleet"
ODD = {"name": "<script>console.error(1)</script><img src=x>"}
PAGES = {
    "check": lambda: railcast.check(SITE, set=ODD),
    "predict": lambda: railcast.predict(SITE, minbytes=8, maxbytes="1G", explain=True),
    "baseline": lambda: railcast.baseline(SITE),
    "sweep": lambda: railcast.sweep(SITE, {"rails.count": "4..8"}),
    "search": lambda: railcast.search(SITE),
    "diagnose": lambda: railcast.diagnose(SITE, set={"case.measured_gbs": 12}),
    "calibrate": lambda: railcast.calibrate(SITE),
    "describe": lambda: railcast.describe(SITE),
    "compare": lambda: railcast.compare(FLEET / "before", FLEET / "after"),
    "accept": lambda: railcast.accept(railcast.init("fleet"), set=ODD),
    "suite": lambda: railcast.suite(SITE, hosts="n[1-4]", set=ODD),
    "step": lambda: railcast.step(railcast.init("deepseek-v3"), set=ODD),
}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


@pytest.mark.parametrize("kind", PAGES)
def test_a_page_needs_nothing_and_fits_its_window(browser, kind):
    file = Path(f"{kind}.html").absolute()
    PAGES[kind]().save(file)
    for viewport in [DESKTOP, PHONE]:
        page, heard = browser.new_page(viewport=viewport), []
        page.on("request", lambda request, heard=heard: heard.append(request.url))
        page.on("console", lambda message, heard=heard: heard.append(message.text))
        page.on("pageerror", lambda error, heard=heard: heard.append(str(error)))
        page.goto(file.as_uri(), wait_until="networkidle")
        assert heard == [file.as_uri()]
        assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
        assert page.locator("script, img").count() == 0
        if kind in ["sweep", "search"]:
            name = page.get_by_role("cell").filter(has_text="rails.count=").first.bounding_box()
            assert name["x"] + name["width"] <= viewport["width"]


def test_the_first_two_screens_answer_the_five_questions(browser):
    railcast.check(SITE, html="site.html")
    page = browser.new_page(viewport=DESKTOP)
    page.goto(Path("site.html").absolute().as_uri())
    for answer in [
        "Together they imply 8 rails",
        "8 of 8 measurements pass them",
        "SHARP and its plugin:",
        "The two 100G ports as well: no gain",
        "a non-blocking fabric with adaptive routing gains",
        "Stop tuning",
    ]:
        box = page.get_by_text(answer).first.bounding_box()
        assert box["y"] + box["height"] <= 2 * DESKTOP["height"], answer
