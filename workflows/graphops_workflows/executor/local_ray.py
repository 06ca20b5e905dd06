"""Starting a private Ray that talks to loopback only and leaves no process behind.

These switches lean on Ray's internals, so they all live here.
"""

import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_OBJECT_STORE_BYTES = 100 << 20  # Ray carries only descriptions of work


def loopback_environment(home: Path) -> dict[str, str]:
    """The environment under which Ray contacts no outside address. Never use it on a real cluster."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # without it, Ray probes the cloud metadata service
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE") or site.getuserbase(),  # it would move with HOME
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled://",
        "RAY_PROMETHEUS_HOST": "disabled://",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray opens a socket to a public address to learn its own
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
    }


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def local_ray(cpus: int) -> Iterator[None]:
    with tempfile.TemporaryDirectory(prefix="graphops-", ignore_cleanup_errors=True) as home:
        switches = loopback_environment(Path(home))
        starting = {"HOME": switches.pop("HOME")}
        with _environment(switches):
            imported_before = "ray" in sys.modules
            import ray
            from ray._private import ray_constants

            clustered = ray_constants.ENABLE_RAY_CLUSTER if imported_before else sys.platform == "linux"
            ray_constants.ENABLE_RAY_CLUSTER = False  # Ray reads the switch once, on import
            others = set(psutil.Process().children())
            try:
                with _environment(starting):
                    ray.init(
                        "local",
                        num_cpus=cpus,
                        object_store_memory=_OBJECT_STORE_BYTES,
                        include_dashboard=False,
                        logging_level=logging.ERROR,
                        log_to_driver=False,
                    )
                ours = set(psutil.Process().children()) - others
            except BaseException:
                _stop(set(psutil.Process().children()) - others)
                raise
            try:
                yield
            finally:
                _stop(ours)
                ray_constants.ENABLE_RAY_CLUSTER = clustered


def _stop(started: set[psutil.Process]) -> None:
    """Ends the processes that Ray started for us, and their children, by id."""
    import ray

    processes = set(started)
    for process in started:
        with suppress(psutil.Error):
            processes.update(process.children(recursive=True))
    try:
        ray.shutdown()
    finally:
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, timeout=0.2)
