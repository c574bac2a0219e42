"""Nothing is lost, whatever real processes do to a library."""

import itertools
import json
import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import distrl
from distrl.store.shelf import Shelf
from tests.conftest import ROOT, answer, command_line, invoke, mean_return, snapshot

FORK = multiprocessing.get_context("fork")
CHANGES = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir"}


def copy_entry(shelf, source, name, replace=True):
    manifest, files = shelf.read(source)
    shelf.write(manifest.model_copy(update={"name": name}), files, replace)


def in_a_process(work):
    (process := FORK.Process(target=work)).start()
    return process


def exit_code(process):
    process.join()
    return process.exitcode


def hashes(shelf):
    return {name: shelf.read(name)[0].content_hash for name in shelf.names()}


@pytest.mark.parametrize(
    "change",
    [
        lambda shelf: copy_entry(shelf, "car", "new"),
        lambda shelf: copy_entry(shelf, "car", "pole"),
        lambda shelf: shelf.remove("pole"),
    ],
    ids=["add", "replace", "remove"],
)
def test_kill_at_every_file_operation_leaves_the_old_library_or_the_new(solved, tmp_path, change):
    before = hashes(Shelf(solved.path))
    change(done := Shelf(shutil.copytree(solved.path, tmp_path / "done")))
    outcomes = []
    for stage in itertools.count():
        shelf = Shelf(shutil.copytree(solved.path, tmp_path / "killed"))

        def die_midway(shelf=shelf, stage=stage):
            seen = itertools.count()
            sys.addaudithook(
                lambda event, _: (
                    event in CHANGES and next(seen) == stage and os.kill(os.getpid(), 9)
                )
            )
            change(shelf)

        if (code := exit_code(in_a_process(die_midway))) == 0:
            break
        assert code == -signal.SIGKILL
        outcomes.append([before, hashes(done)].index(hashes(shelf)))
        if outcomes[-1] == 0:
            change(shelf)
            assert len(snapshot(shelf.path)) == len(snapshot(done.path))
        shutil.rmtree(shelf.path)
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {0, 1}


def test_a_full_disk_is_named_and_changes_nothing(library):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        with pytest.raises(distrl.InputError, match="Cannot write to"):
            copy_entry(Shelf(library.path), "car", "pole")

    before = snapshot(library.path)
    assert exit_code(in_a_process(no_room)) == 0
    assert snapshot(library.path) == before


def test_of_two_writers_of_one_name_one_wins(library):
    shelf = Shelf(library.path)
    writers = [
        in_a_process(lambda s=s: copy_entry(shelf, s, "new", False)) for s in ("car", "pole")
    ]
    codes = [exit_code(writer) for writer in writers]
    assert sorted(codes) == [0, 1]
    assert hashes(shelf)["new"] == hashes(shelf)[("car", "pole")[codes.index(0)]]


def test_a_reader_sees_whole_entries_while_two_writers_replace_one(library):
    shelf = Shelf(library.path)
    known, seen = set(hashes(shelf).values()), set()
    writers = [
        in_a_process(lambda s=s: [copy_entry(shelf, s, "mass") for _ in range(25)])
        for s in ("car", "pole")
    ]
    while any(writer.is_alive() for writer in writers):
        seen.add(shelf.read("mass")[0].content_hash)
    assert [exit_code(writer) for writer in writers] == [0, 0]
    assert len(seen) > 1
    assert seen <= known


def test_a_moved_and_read_only_library_ranks_and_refuses_to_change(library):
    moved = library.path.rename("moved")
    subprocess.run(["chmod", "-R", "a-w", moved], check=True)
    # Root writes anywhere unless it gives that right up.
    humble = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []

    def run(*arguments):
        line = command_line(*arguments, "--library", moved, "--inline", "--json")
        return subprocess.run([*humble, *line], capture_output=True, text=True)

    assert (
        json.loads(run("rank", "car", "--measure", "gromov-wasserstein").stdout)[0]["source"]
        == "car"
    )
    refused = run("add", "Pendulum-v1")
    assert (refused.returncode, "Cannot write" in refused.stderr) == (2, True)


@pytest.mark.parametrize("file", ["manifest.json", "*/samples.parquet", "*/policy.safetensors"])
def test_a_damaged_entry_is_named_and_does_not_stop_the_rest(library, file):
    next(library.path.glob(f"pole/{file}")).write_bytes(b"{")
    ranked = invoke("rank", "car", "--inline", "--json")
    assert [row["source"] for row in json.loads(ranked.stdout)] == ["car", "mass"]
    assert "damaged" in ranked.stderr
    assert invoke("show", "pole").exit_code == 2
    assert invoke("rank", "car", "--source", "pole", "--source", "car").exit_code == 2
    answer("remove", "pole")
    assert not (library.path / "pole").exists()


def test_a_newer_format_asks_for_an_upgrade(library):
    (library.path / "car" / "manifest.json").write_text('{"format_version": 999}')
    with pytest.raises(distrl.InputError, match="Upgrade distrl"):
        library.show("car")


def test_format_1_opens_whole():
    """Every later version must pass this, with the fixture's files as they are."""
    shutil.copytree(ROOT / "tests" / "format-1", "old")
    library, run = distrl.Library("old/library", inline=True), distrl.load_run("old/run")
    assert list(library.list()["name"]) == ["lake", "pole"]
    assert library.show("pole")["mean_return"] == 200
    assert library.rank("CartPole-v1").source[0] == "pole"
    assert library.rank("lake", measure="bisimulation").distance[0] < 1e-3
    assert run.episodes.steps.sum() == run.target_steps == 300
    assert (len(run.metrics), run.ranking.source[0]) == (5, "pole")
    policy = distrl.load_policy(run)
    assert mean_return(policy, "distrl/PendulumBalance-v0", 2) == 500
    assert library.evaluate(run, episodes=2)["mean_return"] == 100
    for folder in ("old/run", "old/ranking"):
        assert "pole" in library.report(folder).read_text()
    library.export(run, "samples.parquet")
    data = ["old/run", "old/ranking"]
    again = library.transfer(
        "distrl/PendulumBalance-v0", budget=100, data=data, settings="quick.yaml"
    )
    assert again.summary["data_steps"] == 400
    assert Path("samples.parquet").exists()


def test_remove_leaves_a_folder_that_is_no_entry_alone():
    Path("project/site").mkdir(parents=True)
    for name in ("manifest.json", ".env"):
        Path("project/site", name).write_text("{}")
    before = snapshot(Path("project"))
    assert invoke("remove", "site", "--library", "project").exit_code == 2
    assert snapshot(Path("project")) == before
