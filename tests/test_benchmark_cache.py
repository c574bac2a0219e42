"""The main benchmark goes on from stored rows, but only from those of the same code."""

import shutil
from pathlib import Path

import pandas as pd

from benchmarks import cache


def test_stored_rows_are_restored_and_not_measured_again(monkeypatch):
    monkeypatch.setattr(cache, "CACHE", Path("cache").absolute())
    jobs = [
        ("runs", "a b", lambda: [{"x": 0.1}]),
        ("runs", "c", lambda: [{"y": "z"}]),
        ("runs", "d", None),
    ]
    rows = [cache.cached(*job) for job in jobs[:2]]
    pd.DataFrame(cache.finished(jobs)).to_parquet("results.parquet")
    shutil.rmtree("cache")
    cache.restore(pd.read_parquet("results.parquet"))
    again = [cache.cached(folder, key, None) for folder, key, _ in jobs[:2]]
    assert [
        [{k: v for k, v in row.items() if k != "job"} for row in each] for each in again
    ] == rows


def test_a_change_of_code_changes_its_name_and_one_of_words_does_not():
    def named(text):
        Path("module.py").write_text(text)
        return cache._without_docstrings(Path("module.py"))

    assert (
        named('"""One."""\nx = 1')
        == named('"""Two."""\nx = 1  # why')
        != named('"""One."""\nx = 2')
    )
