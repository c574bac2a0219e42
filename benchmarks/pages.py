"""Every part's tables as Markdown, three overviews of them, and their places in the docs."""

import re
from functools import partial

import pandas as pd

from benchmarks import plot
from benchmarks.cache import HERE
from benchmarks.parts import PARTS
from benchmarks.results import Results, Unmeasured

DOCS, UNMEASURED = HERE.parent / "docs", "Not yet measured on this code."
OVERVIEWS = "summary", "headline", "coverage"
PAGES = DOCS / "benchmarks.md", DOCS / "published.md", HERE.parent / "README.md"
# The README repeats the summary's rows whose names match this.
_HEADLINE = "Score with|Lead over fine-tuned|The vessel.*no flags"


def tables(jobs, records):
    results, done = Results(records), {record["job"] for record in records}
    unfinished = {job.part for job in jobs if job.key not in done}
    makers = {name: make for part in PARTS.values() for name, make in part.TABLES.items()}
    makers["summary"] = partial(_summary, unfinished)
    makers["headline"] = partial(_headline, unfinished)
    found = {name: _markdown(make, results) for name, make in makers.items()}
    return found | {"coverage": _coverage(jobs, records)}


def _markdown(make, *given):
    try:
        return make(*given).astype(str).to_markdown(index=False, disable_numparse=True)
    except Unmeasured:
        return UNMEASURED


def _summary(unfinished, results):
    rows = []
    for name, part in PARTS.items():
        for words, measure in getattr(part, "GOALS", {}).items():
            try:
                figure, runs, met = measure(results)
                verdict = ("yes" if met else "**no**") + ", so far" * (name in unfinished)
            except Unmeasured:
                figure, runs, verdict = UNMEASURED, 0, "-"
            rows.append((*words, figure, runs, verdict))
    return pd.DataFrame(rows, columns=["what", "goal", "measured: mean (worst)", "runs", "met"])


def _headline(unfinished, results):
    rows = _summary(unfinished, results)
    return rows[rows.what.str.match(_HEADLINE)]


def _coverage(jobs, records):
    """Which jobs are done, on which processors, and whether one library served them."""

    def cells(part):
        own = [record for record in records if record["job"].startswith(f"{part}/")]
        processors = {record["processor"] or "not recorded" for record in own}
        return {
            "part": f"`{part}`",
            "jobs done": f"{len(own)} of {sum(job.part == part for job in jobs)}",
            "minutes": f"{sum(record['seconds'] or 0 for record in own) / 60:.0f}",
            "processors": "; ".join(sorted(processors)),
        }

    used = {pair for record in records for pair in (record["sources"] or {}).items()}
    names = [name for name, _ in used]
    notes = ["One library served every job that recorded its sources."] * bool(used)
    if several := sorted({name for name in names if names.count(name) > 1}):
        notes = [f"Jobs used differently trained entries of {', '.join(several)}."]
    if unknown := sum(record["sources"] is None for record in records):
        notes.append(
            f"The sources of {unknown} jobs of references and peers were not recorded, and may "
            "have been trained apart from those that distrl's runs used."
        )
    return f"{_markdown(pd.DataFrame, map(cells, PARTS))}\n\n{' '.join(notes)}".strip()


def write(tables, records):
    try:
        plot.scores(Results(records)).savefig(DOCS / "scores.png", dpi=150)
        tables = tables | {"plot": "![Score against target steps](scores.png)"}
    except Unmeasured:
        (DOCS / "scores.png").unlink(missing_ok=True)
        tables = tables | {"plot": UNMEASURED}
    block = re.compile(r"(<!-- table: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
    for page in PAGES:
        page.write_text(block.sub(lambda m: f"{m[1]}{tables[m[2]]}\n{m[3]}", page.read_text()))
