"""Outlives a run on its own Ray, even a killed one, to end what is left of that Ray and remove its folder.

It is run as a script, and wakes when its standard input closes.
"""

import shutil
import sys
from contextlib import suppress

import psutil


def clean_up(folder: str) -> None:
    """Only the processes of the run's own Ray were started with that folder as their home."""
    ours = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("HOME") == folder:
                ours |= {process, *process.children(recursive=True)}
    for process in ours:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(ours, timeout=0.2)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read()
    clean_up(sys.argv[1])
