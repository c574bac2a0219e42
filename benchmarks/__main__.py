"""python -m benchmarks [BENCHMARK] [--quick] [--tables] [--so-far]"""

import argparse
import os
import re
from functools import partial
from importlib import import_module
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parent.parent


def main():
    parser = argparse.ArgumentParser(description="Measure, and write the docs' tables.")
    names = {path.stem for path in (ROOT / "benchmarks" / "tables").glob("[a-z]*.py")} - {
        "statistics"
    }
    parser.add_argument("benchmark", nargs="?", default="autonomy", choices=sorted(names))
    parser.add_argument(
        "--quick", action="store_true", help="a small part; the docs stay as they are"
    )
    parser.add_argument(
        "--tables", action="store_true", help="only rewrite them from stored results"
    )
    parser.add_argument(
        "--so-far",
        action="store_true",
        help="store the main benchmark's finished jobs, and run none",
    )
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    options = parser.parse_args()

    folder = ROOT / "benchmarks" / ("cache" if options.quick else "results")
    results = folder / f"{options.benchmark}.parquet"
    if not options.tables:
        module = import_module(f"benchmarks.{options.benchmark}")
        measure = (
            module.so_far
            if options.so_far
            else partial(module.measure, processes=options.processes)
        )
        measured = measure(options.quick)
        folder.mkdir(exist_ok=True)
        measured.to_parquet(results)
    tables = import_module(f"benchmarks.tables.{options.benchmark}").tables
    for name, table in tables(pd.read_parquet(results), options.quick).items():
        text = table.to_markdown(index=False, disable_numparse=True)
        print(f"\n{name}\n{text}")
        if not options.quick:
            put_in_docs(name, text)


def put_in_docs(name, text):
    block = re.compile(rf"(<!-- table: {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    for page in (ROOT / "docs").glob("*.md"):
        page.write_text(block.sub(lambda match: f"{match[1]}{text}\n{match[2]}", page.read_text()))


if __name__ == "__main__":
    main()
