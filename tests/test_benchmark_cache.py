"""The benchmark goes on from stored records, but only from those of the same code."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import cache
from benchmarks.jobs import Job


def measured(value):
    return [{"value": np.float64(value), "lacking": np.nan}]


def test_a_stored_record_is_found_without_the_cache_but_not_for_other_code(monkeypatch):
    monkeypatch.setattr(cache, "CACHE", Path("cache").absolute())
    monkeypatch.setattr(cache, "STORED", Path("results.jsonl").absolute())
    job = Job(measured, (0.1,), part="part")
    job.run()
    cache.store([job.record()])
    shutil.rmtree("cache")
    assert job.record()["rows"] == [{"value": 0.1, "lacking": None}]
    assert replace(job, arguments=(0.2,)).record() is None
    assert replace(job, packages="exports").record() is None


def test_a_change_of_code_changes_its_name_and_one_of_words_does_not():
    def named(text):
        Path("module.py").write_text(text)
        return cache.code_version([Path("module.py")])

    assert (
        named('"""One."""\nx = 1')
        == named('"""Two."""\nx = 1  # why')
        != named('"""One."""\nx = 2')
    )
