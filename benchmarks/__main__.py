"""python -m benchmarks [PART...] [--quick] [--again] [--so-far] [--processes N]"""

import argparse
import os
import sys

from benchmarks import cache, pages
from benchmarks.jobs import run_all
from benchmarks.parts import PARTS, all_jobs


def main():
    parser = argparse.ArgumentParser(description="Measure, and write the docs' tables.")
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    flags = {
        "--quick": "a few runs on the tuning targets; the docs stay as they are",
        "--again": "also run the jobs that are finished",
        "--so-far": "store the finished jobs and write the tables, and run nothing",
    }
    for flag, meaning in flags.items():
        parser.add_argument(flag, action="store_true", help=meaning)
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"There is no part named {min(unknown)}. Choose from {', '.join(PARTS)}.")

    jobs, failed = all_jobs(options.quick), []
    if not options.so_far:
        wanted = [job for job in jobs if job.part.split("/")[-1] in (options.parts or PARTS)]
        due = [job for job in wanted if options.again or not job.record()]
        failed = run_all(due, options.processes)
    records = [record for job in jobs if (record := job.record())]
    if not options.quick:
        cache.store(records)
    tables = pages.tables(jobs, records)
    for name, text in tables.items():
        if text != pages.UNMEASURED and not (options.quick and name in pages.OVERVIEWS):
            print(f"\n{name}\n{text}")
    if not options.quick:
        pages.write(tables, records)
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
