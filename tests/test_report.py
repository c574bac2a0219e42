"""The pages, in a real browser."""

import shutil
from datetime import datetime
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import distrl
from distrl.report.wording import number
from distrl.store.shelf import Shelf
from tests.conftest import QUICK, answer
from tests.heaters import FILE, LAWS, PI
from tests.test_store import copy_entry

MARKUP = "<img src=x onerror=alert(1)> $x^$ {{7*7}} [bold]" + "long" * 20
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


def text_of(browser, path):
    """The page's text, once it has loaded cleanly at the width of a phone."""
    page, faults = browser.new_page(viewport={"width": 360, "height": 700}), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on(
        "request", lambda request: request.is_navigation_request() or faults.append(request.url)
    )
    page.goto(Path(path).absolute().as_uri())
    assert faults == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    return page.inner_text("body")


def test_a_runs_page_explains_it_and_is_rebuilt_from_its_folder(browser, car_run):
    text = text_of(browser, car_run.summary["report"])
    for shown in (
        car_run.summary["verdict"],
        "1,000 target steps",
        "(policy)",
        "velocity",
        "Jumpstart",
    ):
        assert shown in text
    assert "error on those held-out steps" in text
    assert car_run.summary["comparison"]["effect"] in text

    page = Path(shutil.copytree(car_run.path, "moved"), "report.html")
    page.unlink()
    answer("report", "moved")
    assert page.read_bytes() == Path(car_run.summary["report"]).read_bytes()


def test_names_with_markup_stay_text_on_every_page(browser, library):
    copy_entry(Shelf(library.path), "car", MARKUP)
    library.remove("car")
    target = distrl.Task("MountainCar-v0", name=MARKUP)
    run = library.transfer(target, budget=300, settings=QUICK)
    library.rank(target, out="ranking")
    library.rank(all=True, out="pairs")
    for folder in (run.path, "ranking", "pairs"):
        assert text_of(browser, Path(folder, "report.html")).count(MARKUP) >= 2
    text = text_of(browser, run.summary["report"])
    assert "not measured" in text
    assert ("No source helped" in text) != ("Whether transfer helped" in text)


def test_seeds_give_intervals(browser, solved):
    task = distrl.Task("pole", {"max_episode_steps": 30})
    options = {"budget": 100, "seeds": 2, "compare": True, "source": "pole", "settings": QUICK}
    for run in solved.transfer_many([task], **options):
        assert "means over 2 seeds" in text_of(browser, run.summary["report"])


def test_a_page_has_what_an_engineer_signs_off(browser, empty):
    task = distrl.Task(f"{FILE}:Heater", {"delay": 1})
    options = {"baseline": PI, "memory": 1, "max_action_change": 0.5, "settings": LAWS}
    run = empty.transfer(task, budget=600, no_transfer=True, **options)
    text = text_of(browser, run.summary["report"])
    highest = pd.read_parquet(run.path / "steps.parquet").obs_1.max()
    for shown in (
        "delay = 1",
        f"{datetime.now():%Y-}",
        "s of learning",
        "0 during the run",
        "the baseline's is",
        f"{number(run.summary['baseline']['gain']['low'])} to",
        "50% of the range",
        number(highest),
    ):
        assert shown in text
    assert Path(run.summary["report"]).read_text().count("against time") == 3
