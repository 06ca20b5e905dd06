"""Starts real Ray, PostgreSQL and PgBouncer servers on loopback, and ends each by its process id."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import psutil
from psycopg.conninfo import conninfo_to_dict

from graphops_workflows.executor.local_ray import loopback_environment

BIN = Path(sys.executable).parent
SERVER_USER = {"user": "postgres"} if os.getuid() == 0 else {}  # the database servers refuse to run as root
QUICK_FAILURE_DETECTION = {
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_failure_threshold": "3",
}


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return found


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def marked_processes(environment):
    """Return the live processes that were started under `environment`. Its temporary folder identifies them."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            mine = process.environ().get("RAY_TMPDIR") == environment["RAY_TMPDIR"]
            if mine and process.pid != os.getpid() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


@contextmanager
def private_environment(**more):
    """Yield an environment in which Ray contacts no other machine, and then end all that was started under it."""
    # The folder's name is short because the path of a socket has a limit.
    with tempfile.TemporaryDirectory(prefix="r", dir="/tmp", ignore_cleanup_errors=True) as home:
        environment = os.environ | loopback_environment(Path(home)) | more
        environment |= {"RAY_TMPDIR": home, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "SPT_NOENV": "1"}
        try:
            yield environment
        finally:
            while left := marked_processes(environment):
                for process in left:
                    with suppress(psutil.Error):
                        process.kill()


def start_head(environment, *options, dashboard=False, port=None):
    """Start a Ray head node, and return the environment with which a client finds it."""
    port = port or free_port()
    dashboard_port = free_port()
    command = [
        "ray",
        "start",
        "--head",
        f"--port={port}",
        "--node-ip-address=127.0.0.1",
        "--object-store-memory=100000000",
    ]
    command += [f"--include-dashboard={dashboard}", f"--dashboard-port={dashboard_port}", "--dashboard-host=127.0.0.1"]
    command += [f"--ray-client-server-port={free_port()}", f"--dashboard-agent-listen-port={free_port()}"]
    subprocess.run([*command, *options], env=environment, check=True, capture_output=True, timeout=120)
    return environment | {
        "RAY_ADDRESS": f"127.0.0.1:{port}",
        "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard_port}",
    }


@contextmanager
def postgres(password, programs=None):
    """Yield the URL of a new PostgreSQL server, for its superuser `owner`. `programs` is the folder of its binaries."""
    installed = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    programs = Path(programs or Path(installed).resolve().parent)
    port = free_port()
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        Path(home, "password").write_text(password)
        if SERVER_USER:
            shutil.chown(home, **SERVER_USER)
        making = [
            programs / "initdb",
            "-D",
            "data",
            "-U",
            "owner",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "-N",
            "-E",
            "UTF8",
        ]
        subprocess.run(making, cwd=home, check=True, capture_output=True, **SERVER_USER)
        serving = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", home, "-F"]
        with subprocess.Popen(serving, cwd=home, stderr=subprocess.DEVNULL, **SERVER_USER) as server:
            try:
                asking = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
                wait_until(lambda: subprocess.run(asking).returncode == 0, "PostgreSQL")
                yield f"postgresql://owner:{quote(password, safe='')}@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGINT)


@contextmanager
def pgbouncer(url):
    """Yield the URL of a pooler in transaction mode, whose clients all share one connection to `url`."""
    server = " ".join(f"{key}='{value}'" for key, value in conninfo_to_dict(url).items())
    port = free_port()
    settings = f"""[databases]
pooled = {server}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 1
"""
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        Path(home, "pgbouncer.ini").write_text(settings)
        if SERVER_USER:
            shutil.chown(home, **SERVER_USER)
        command = [shutil.which("pgbouncer") or "/usr/sbin/pgbouncer", "--quiet", "pgbouncer.ini"]
        with subprocess.Popen(command, cwd=home, **SERVER_USER) as pooler:
            try:
                wait_until(lambda: is_listening(port), "PgBouncer")
                yield f"postgresql://anyone@127.0.0.1:{port}/pooled"
            finally:
                pooler.kill()
