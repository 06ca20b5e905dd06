"""Starting a private Ray that uses only the loopback interface and leaves no process behind.

The settings for that depend on Ray's internals, so they are all kept in this file.
"""

import logging
import os
import secrets
import signal
import site
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphops_workflows.executor import janitor
from graphops_workflows.job.machine import environment_set

_OBJECT_STORE_BYTES = 100 << 20  # small, since Ray carries only descriptions of work and the data stays in files


def loopback_environment(home: Path) -> dict[str, str]:
    """Return the environment under which Ray contacts no outside address. Never use it on a real cluster."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # without it, Ray probes the cloud metadata service
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE") or site.getuserbase(),  # its default depends on HOME
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled://",
        "RAY_PROMETHEUS_HOST": "disabled://",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray opens a socket to a public address to learn its own
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or under `uv run` it copies the working folder, and installs it anew
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
    }


@contextmanager
def keeping_signal_handlers() -> Iterator[None]:
    """Keep this process's SIGTERM handler while Ray starts. Ray's own would exit without letting the run clean up."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with environment_set({"RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1"}):
            yield
    except SystemExit:  # from Ray's handlers
        if callable(handler):
            handler(signal.SIGTERM, None)
        raise
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def _private_folder() -> Iterator[str]:
    """Create a temporary folder for Ray, with a janitor process that cleans up when the context or process ends."""
    # The system's temporary folder is avoided, since its path may be too long for Ray's sockets.
    folder = tempfile.mkdtemp(prefix="graphops-", dir=os.environ.get("RAY_TMPDIR", "/tmp"))
    command = [sys.executable, "-P", janitor.__file__, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield folder


@contextmanager
def local_ray(cpus: int) -> Iterator[None]:
    """Run a private Ray with this many CPUs for the duration of the context."""
    with _private_folder() as home:
        environment = loopback_environment(Path(home))
        # The janitor knows Ray's processes by their HOME, which a new process title would otherwise overwrite.
        startup_environment = {"HOME": environment.pop("HOME"), "SPT_NOENV": "1"}
        with environment_set(environment):
            imported_before = "ray" in sys.modules
            import ray
            from ray._private import ray_constants

            was_clustered = ray_constants.ENABLE_RAY_CLUSTER if imported_before else sys.platform == "linux"
            followed_uv = ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV or not imported_before
            # Ray reads these switches once, on import.
            ray_constants.ENABLE_RAY_CLUSTER = ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
            try:
                with environment_set(startup_environment), keeping_signal_handlers():
                    ray.init(
                        "local",
                        num_cpus=cpus,
                        object_store_memory=_OBJECT_STORE_BYTES,
                        include_dashboard=False,
                        logging_level=logging.ERROR,
                        log_to_driver=False,
                        _temp_dir=home,
                    )
                yield
            finally:
                ray.shutdown()
                ray_constants.ENABLE_RAY_CLUSTER = was_clustered
                ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = followed_uv
