"""Clears a private Ray's processes and folder once its driver has gone, however that ended.

It runs as a script, with the folder as its argument, and waits for a line on its standard input, or
for that to close.
"""

import shutil
import sys
from contextlib import suppress

import psutil


def belongs_to(process: psutil.Process, folder: str) -> bool:
    """Ray's programs name the folder, and those that retitle themselves keep their logs in it."""
    line = " ".join(process.cmdline())
    if line.startswith("ray::"):
        return any(file.path.startswith(f"{folder}/") for file in process.open_files())
    return "/ray/" in line.replace(f"{folder}/ray/", "") and f"={folder}/" in line


def main(folder: str) -> None:
    sys.stdin.readline()
    killed = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if belongs_to(process, folder):
                process.kill()
                killed.append(process)
    psutil.wait_procs(killed, 2)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
