"""A watchdog process that cleans up after a private Ray, even if the run that started that Ray was killed.

It runs as a script, and waits until its standard input closes, which happens however its parent ends.
"""

import shutil
import sys
from contextlib import suppress

import psutil


def clean_up(folder: str) -> None:
    """Kill what is left of the private Ray, and delete its folder. Only its processes have that folder as HOME."""
    ray_processes = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("HOME") == folder:
                ray_processes |= {process, *process.children(recursive=True)}
    for process in ray_processes:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(ray_processes, timeout=0.2)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read()
    clean_up(sys.argv[1])
