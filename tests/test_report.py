"""The pages, in a real browser."""

import hashlib
import runpy
import shutil
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import distrl
from distrl.report.wording import number
from distrl.store.journal import read_request
from distrl.store.runs import write_request
from distrl.store.shelf import Shelf
from tests import tanks
from tests.conftest import QUICK, answer
from tests.heaters import FILE, LINEAR, PI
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
    options = {"baseline": PI, "memory": 1, "max_action_change": 0.5, "settings": LINEAR}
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
        f"{highest:.6g}",
        "it has not been evaluated",
        "by which it was chosen, and which may flatter it",
        "These are the run's own episodes",
    ):
        assert shown in text
    assert Path(run.summary["report"]).read_text().count("against time") == 3


def test_an_evaluated_run_says_what_is_signed_and_prints_whole(browser, tmp_path_factory):
    library = tanks.copy_here(tanks.make_run(tmp_path_factory.mktemp("tank")))
    tanks.with_gain(1.25, 0.01)
    areas = {"area": 2, **{f"p{n}": n / 10 for n in range(1, 9)}, MARKUP: 9}
    rows = [
        (name, value, value == 1, "m²", -5 - slope * (value - 1), 0.1 * (value == 3))
        for name, slope in areas.items()
        for value in (1, 3)
    ]
    columns = ["parameter", "value", "inferred", "unit", "return", "failure_chance"]
    pd.DataFrame(rows, columns=columns).to_parquet("run/robustness.parquet")
    candidates = pd.read_parquet("run/contestants.parquet")
    candidates.assign(source="uncredited").to_parquet("run/contestants.parquet")
    request = read_request(Path("run")).model_copy(update={"sources": {"uncredited": "5eed"}})
    write_request(Path("run"), request)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("distrl.report.pages.write_report", lambda folder: None)
        checked = library.evaluate("run", set={"area": 2}, episodes=2)
    result = library.evaluate("run", baseline="tank.py:slow")
    library.export("run", "policy.py")
    program = runpy.run_path("policy.py")["policy"]._program
    digest = hashlib.sha256(Path("run/policy.safetensors").read_bytes()).hexdigest()
    assert digest in Path("policy.py").read_text()
    text = text_of(browser, result["report"])
    for shown in (
        f"overshoot\t{result['tracking'][0]['overshoot']:.1f}%",
        "\t9 s (worst 9 s)",
        f"area = 2\t{number(checked['mean_return'])}\t0 of 2\t-7\t5%",
        "cost no target steps",
        f"With nothing moved, fresh episodes gave {number(result['mean_return'])}",
        "Source\t5eed uncredited",
        "These move the forecast less: p2, p1.",
        MARKUP,
        f"{program['trusted_low'][0]:.6g}\t{program['trusted_high'][0]:.6g}",
        digest,
        f"with distrl {version('distrl')}",
        "level\t-1.25 l/s per m\ngoal\t1.25 l/s per m\n1, for the offset\t0.01 l/s",
    ):
        assert shown in text

    page = browser.new_page(viewport={"width": 1024, "height": 700})
    page.goto(Path(result["report"]).absolute().as_uri())
    verdict = page.locator(".verdict")
    assert verdict.bounding_box()["y"] + verdict.bounding_box()["height"] < 700
    for shown in ("supports using", number(result["gain"]["low"]), "behind the baseline in over"):
        assert shown in verdict.inner_text()
    # The width of A4 within its margins. On paper, nothing can be scrolled into view.
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 672, "height": 1000})
    assert page.evaluate("document.documentElement.scrollWidth") <= 672
    assert page.locator(".signature").is_visible()
