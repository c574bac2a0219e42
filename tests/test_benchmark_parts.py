"""Every part lists its jobs, and has a place in the docs for each of its tables."""

import re

from benchmarks import pages, sources
from benchmarks.parts import PARTS, all_jobs


def test_jobs_have_distinct_keys_and_need_only_entries_that_can_be_added():
    jobs = all_jobs() + all_jobs(quick=True)
    assert len({job.key for job in jobs}) == len(jobs)
    assert {job.part for job in all_jobs()} == set(PARTS)
    needed = {name for job in jobs if job.stock.folder == sources.FOLDER for name in job.needs}
    assert needed == {*sources.MAIN, *sources.SIDE, "vessel"}


def test_without_rows_each_table_of_the_docs_says_so():
    tables = pages.tables(all_jobs(), [])
    text = "".join(page.read_text() for page in {*pages.DOCS.glob("*.md"), *pages.PAGES})
    assert sorted(re.findall(r"<!-- table: (\S+) -->", text)) == sorted([*tables, "plot"])
    summary, *_ = map(tables.pop, pages.OVERVIEWS)
    assert set(tables.values()) == {pages.UNMEASURED}
    assert all(pages.UNMEASURED in line for line in summary.splitlines()[2:])
