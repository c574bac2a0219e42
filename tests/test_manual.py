"""The manual's own examples, read from its pages."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import fields
from functools import partial
from pathlib import Path

import pytest
import typer

import distrl
from distrl.cli.main import app
from distrl.report.verdict import Case
from tests.conftest import QUICK, ROOT, answer, invoke

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def follow(block, example, settings="quick.yaml"):
    """Run a block's commands in a copy of the example's folder."""
    shutil.copytree(ROOT / "examples" / example, ".", dirs_exist_ok=True)
    for program, *arguments in map(shlex.split, block.splitlines()):
        if program == "python":
            subprocess.run([sys.executable, *arguments], check=True)
            continue
        if arguments[0] in ("add", "rank", "transfer"):
            arguments += ["--inline", "--settings", settings]
        result = invoke(*arguments)
        assert result.exit_code == 0, result.stderr


def test_from_an_environment_file_to_a_policy():
    Path("short.yaml").write_text("{source_steps: 23000, dbn_updates: 200, rounds: 2}")
    follow(blocks("docs/gymnasium.md", "sh")[0], "ball_beam", "short.yaml")
    assert distrl.Library().evaluate("run")["mean_return"] > 120
    assert Path("policy.py").exists()


def test_from_a_rig_and_its_controller_to_c(no_pages):
    follow(blocks("docs/fmu.md", "console")[1], "heater")
    summary = distrl.load_run("run").summary
    assert (summary["failures"], summary["baseline"]["gain"]["low"] > 0) == (0, True)
    assert '"temperature"' in Path("policy.c").read_text()


def test_the_loop_of_ask_and_tell_spends_its_budget(monkeypatch, no_pages):
    monkeypatch.syspath_prepend(ROOT / "examples" / "heater")
    monkeypatch.setattr("distrl.Library", partial(distrl.Library, inline=True))
    code = blocks("docs/fmu.md", "python")[0]
    quick = "budget=200, no_transfer=True, settings='quick.yaml'"
    exec(code.replace("budget=1000", quick), names := {})
    assert names["experiment"].run.target_steps == 200


def test_from_logs_alone_to_a_policy_that_beats_their_controller(no_pages):
    Path("quick.yaml").write_text(
        json.dumps(QUICK | {"family_updates": 1000, "learner_updates": 800})
    )
    follow("".join(blocks("docs/logs.md", "console")[:2]), "heater")
    assert blocks("docs/logs.md", "yaml")[0] == Path("new.yaml").read_text()
    run = distrl.load_run("log-run")
    assert (run.target_steps, run.ranking.source[0], run.ranking.close[0]) == (0, "old", True)
    assert Case.of(run.path).verdict().tone == "for"
    assert Path("policy.py").exists()


def test_the_readmes_hopper_runs(no_pages, recwarn):
    Path("quick.yaml").write_text(json.dumps(QUICK | {"family_updates": 500}))
    for line in blocks("README.md", "console")[0].replace("2000", "300").splitlines():
        arguments = shlex.split(line)[1:]
        if arguments[0] != "evaluate":
            arguments += ["--inline", "--settings", "quick.yaml"]
        result = answer(*arguments)
    run = distrl.load_run("hopper-run")
    assert (run.summary["policy_kind"], run.target_steps) == ("continuous", 300)
    assert (run.ranking.source[0], run.ranking.close[0]) == ("Hopper-v5", True)
    # Under random actions it falls at once, with a return of about 15.
    assert result["mean_return"] > 100
    assert not [str(each.message) for each in recwarn if each.category is RuntimeWarning]


def test_the_readmes_python(monkeypatch, no_pages):
    monkeypatch.setattr("distrl.Library", partial(distrl.Library, inline=True))
    exec(blocks("README.md", "python")[0], names := {})
    assert names["run"].mean_return > -150
    assert names["action"] in (0, 1, 2)


@pytest.mark.parametrize("command", app.registered_commands, ids=lambda c: c.callback.__name__)
def test_each_commands_help_has_an_example(command):
    name = command.name or command.callback.__name__
    assert f"Example: distrl {name}" in invoke(name, "--help").stdout


def test_the_reference_lists_every_setting_and_public_name():
    text = (ROOT / "docs" / "reference.md").read_text()
    for name in [*distrl.__all__, *(setting.name for setting in fields(distrl.Settings))]:
        assert f"`{name}" in text


def test_the_reference_lists_every_flag():
    listed = re.findall(r"--[a-z-]+", (ROOT / "docs" / "reference.md").read_text())
    for command in typer.main.get_command(app).commands.values():
        flags = {flag for each in command.params for flag in each.opts if flag.startswith("--")}
        assert flags <= set(listed), command.name


def anchors(page):
    """Those that GitHub makes of the page's headings."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_pages_that_the_code_names_exist():
    files = [*ROOT.glob("*.yaml"), ROOT / "slurm.sbatch", *(ROOT / "distrl").rglob("*.py")]
    files += [*ROOT.glob("benchmarks/*.py"), *ROOT.glob("examples/**/*.py")]
    named = {page for file in files for page in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert named and [page for page in named if not (ROOT / page).exists()] == []


def test_the_architecture_names_modules_that_exist():
    modules = re.findall(r"`(\w+/(?:\w+\.py|\w+/)?)`", (ROOT / "docs/architecture.md").read_text())
    places = ROOT / "distrl", ROOT
    assert modules and [m for m in modules if not any((at / m).exists() for at in places)] == []


def test_the_glossary_has_at_most_twenty_terms():
    rows = re.findall(r"^\| (\*\*.*?) \|", (ROOT / "docs/glossary.md").read_text(), re.MULTILINE)
    terms = re.findall(r"\*\*(.*?)\*\*", " ".join(rows))
    assert {"distance", "prediction error", "close"} <= set(terms) and len(terms) <= 20
