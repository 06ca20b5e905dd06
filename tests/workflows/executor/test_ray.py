"""The job on real Ray nodes that get killed, and on S3. One cluster serves all of these tests."""

import os
import re
import signal
import subprocess
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count

import boto3
import deltalake
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from graphops import read_graph
from graphops.errors import InputError, RunError
from graphops.io.local_copies import local_copies
from graphops.io.location import Location
from graphops.runtime.units import TASK_BYTES, Unit, run_units, units_for
from graphops.tables.shop import Shop
from graphops_workflows import load
from graphops_workflows import run as run_file
from graphops_workflows.check import check
from graphops_workflows.executor.start import open_executor
from graphops_workflows.executor.worker import WorkerSetup, run_unit
from graphops_workflows.generate import generate
from graphops_workflows.job.config import Resources
from graphops_workflows.results import locking
from servers import QUICK_FAILURE_DETECTION, marked_processes, private_environment, wait_until
from support import assert_same_scores, random_tables, read_results, run, saved, steady_shop, write_graph, write_tables

pytestmark = pytest.mark.servers

CANDIDATES = [
    {"name": "a", "dim": 128, "features": "norf+contextual", "layers": [1, 2, 3]},
    {"name": "b", "dim": 16, "aggregator": "gatv2", "layers": 1, "train": {"steps": 4, "checkpoint_steps": 2}},
]
JOB = {"recoverability": {"batch_size": 30}, "reconstruction": {"pairs": 300}}
ON_RAY = {"executor": "ray", "shards": 5, "slab_width": 8, "actors": 2}
NODE = {"num_cpus": 1, "object_store_memory": 100_000_000, "memory": 4 << 30}


class FlakyS3:
    """A moto server that fails bursts of requests, each longer than the S3 client's own retries."""

    def __init__(self):
        self.application = DomainDispatcherApplication(create_backend_app)
        self.flaky, self.failed, self.requests = False, 0, count()
        self.server = make_server("127.0.0.1", 0, self, threaded=True)
        self.url = f"http://127.0.0.1:{self.server.port}"
        self.remaining = {}

    def __call__(self, environ, start_response):
        request = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        if self.flaky and next(self.requests) % 150 == 20:
            self.remaining.setdefault(request, 4)
        if self.remaining.get(request):
            self.remaining[request] -= 1
            self.failed += 1
            start_response("500 Internal Server Error", [("Connection", "close")])
            return [b"<Error><Code>InternalError</Code></Error>"]
        return self.application(environ, start_response)


@pytest.fixture(scope="module")
def s3():
    server = FlakyS3()
    threading.Thread(target=server.server.serve_forever, daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "testing")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_ENDPOINT_URL", server.url)
        boto3.client("s3", endpoint_url=server.url).create_bucket(Bucket="bucket")
        yield server
    server.server.shutdown()


@pytest.fixture(scope="module")
def cluster(s3):
    """A head without CPUs and two workers."""
    with private_environment(**QUICK_FAILURE_DETECTION) as environment, pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        import ray
        from ray.cluster_utils import Cluster

        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        nodes = Cluster(initialize_head=True, head_node_args=NODE | {"num_cpus": 0, "include_dashboard": False})
        nodes.environment = environment
        try:
            ray.init(nodes.address, log_to_driver=False)  # first, or it might join a node that a test removes
            for _ in range(2):
                nodes.add_node(**NODE)
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    graph = write_graph(folder, *random_tables(nodes=400, edges=1500))
    return graph, folder / "out", run(folder / "out", graph, CANDIDATES, **JOB)


def assert_equals_clean(out, clean):
    _, clean_out, expected = clean
    assert_same_scores(read_results(out), expected)
    for folder in (clean_out / "embeddings").iterdir():
        (ids, vectors), (clean_ids, clean_vectors) = saved(out, folder.name), saved(clean_out, folder.name)
        assert ids == clean_ids
        np.testing.assert_allclose(vectors, clean_vectors, atol=1e-5)


def receipts(out, stage):
    return [path for path in out.glob(f"_graphops/scratch/{stage}-*/*.json") if path.name != "manifest.json"]


def workers(cluster, title):
    found = []
    for process in marked_processes(cluster.environment):
        try:
            found += [process] * " ".join(process.cmdline()).startswith(title)
        except psutil.Error:
            continue
    return found


@contextmanager
def losing_nodes(cluster, count, after):
    """Replaces nodes once a unit that matches `after` has ended. The driver waits, so the run cannot outpace it."""
    from graphops_workflows.executor.ray_backend import RayBackend

    collect, lost = RayBackend.collect, []

    def collect_and_lose(backend):
        outcomes = collect(backend)
        if not lost and any(re.search(after, ticket.unit.name) for ticket, _ in outcomes):
            lost.extend(list(cluster.worker_nodes)[:count])
            for node in lost:
                replace_node(cluster, node)
        return outcomes

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RayBackend, "collect", collect_and_lose)
        yield
    assert len(lost) == count


def replace_node(cluster, node):
    (raylet,) = node.all_processes["raylet"]
    processes = psutil.Process(raylet.process.pid).children(recursive=True)
    cluster.remove_node(node, allow_graceful=False)
    for process in processes:  # they would serve calls for a moment longer, which those of a lost machine cannot
        with suppress(psutil.NoSuchProcess):
            process.kill()
    cluster.add_node(**NODE)


def test_ray_equals_inline_and_releases_its_actors(cluster, clean, tmp_path):
    import ray

    run(tmp_path, clean[0], CANDIDATES, ON_RAY, **JOB)
    assert_equals_clean(tmp_path, clean)
    wait_until(lambda: ray.available_resources().get("CPU") == 2, "the actors to end")


def test_linked_tables_on_ray_equal_inline(cluster, tmp_path):
    generate(Shop(200), Location.of(tmp_path))
    found = []
    for executor, shards in (("ray", 3), ("inline", 1)):
        resources = {"resources.executor": executor, "resources.shards": shards, "resources.actors": 1}
        run_file(tmp_path / "job.yaml", out=tmp_path / executor, overrides=resources)
        table = pq.read_table(tmp_path / executor / "predictions").sort_by([("id", "ascending"), ("time", "ascending")])
        found.append(table["probabilities"].to_pylist())
    np.testing.assert_allclose(*found, atol=1e-5)


@pytest.mark.parametrize(
    ("target", "folder"), [({"none": "orders"}, "predictions"), ({"list": "orders.channel"}, "neighbours")]
)
def test_a_question_in_an_object_store_outlives_a_node(cluster, s3, tmp_path, target, folder):
    """The nodes share nothing but the store."""
    for table in write_tables(tmp_path / "shop", steady_shop(150)).iterdir():
        (Location.of("s3://bucket/shop") / table.name).write(table.read_bytes())
    job = {"question": {"for_each": "customers", "within": "60d"} | target, "predict": {"model": "linear"}}
    run_file(
        job | {"graph": {"database": str(tmp_path / "shop")}, "resources": {"executor": "inline"}}, out=tmp_path / "out"
    )
    out, resources = Location.of(f"s3://bucket/{folder}"), {"executor": "ray", "shards": 2, "actors": 1}
    with losing_nodes(cluster, 1, after="step9"):
        run_file(job | {"graph": {"database": "s3://bucket/shop"}, "resources": resources}, out=str(out))
    found, expected = (
        pq.read_table(f"{each}/{folder}").to_pandas().sort_values("id", kind="stable", ignore_index=True)
        for each in (out, tmp_path / "out")
    )
    pd.testing.assert_frame_equal(found, expected, atol=1e-5)


def test_a_delta_table_on_a_private_s3(s3):
    options = {"aws_endpoint_url": s3.url, "aws_allow_http": "true"}
    deltalake.write_deltalake("s3://bucket/lake", pa.table({"src": [1, 2], "dst": [2, 3]}), storage_options=options)
    assert read_graph("s3://bucket/lake").num_nodes == 3


def test_an_iceberg_table_on_a_private_s3(s3, tmp_path):
    from pyiceberg.catalog.sql import SqlCatalog

    settings = {"uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": "s3://bucket/iceberg", "s3.endpoint": s3.url}
    catalog, rows = SqlCatalog("lake", **settings, **{"s3.region": "us-east-1"}), pa.table({"src": [1], "dst": [2]})
    catalog.create_namespace("db")
    table = catalog.create_table("db.edges", rows.schema)
    table.append(rows)
    assert read_graph({"iceberg": table.metadata_location}).num_nodes == 2


def test_a_long_list_of_shards_travels_apart_from_its_units(cluster, tmp_path):
    from graphops_workflows.executor.parcels import Packer  # it imports Ray, which must see the cluster's switches

    shards = tuple(f"shard {i} " * 20 for i in range(500))
    works = [lambda writer, i=i: shards[i] for i in (0, 499)]
    units = units_for(Location.of(tmp_path), "unit", works)
    assert len(Packer().pack(units[0]).data) < 5000
    with open_executor(Resources(), 1, ()) as executor:
        assert [receipt.info for receipt in executor.run(run_units(units))] == [shards[0], shards[499]]


def test_idle_actors_make_room_for_tasks(cluster, tmp_path):
    def meet(writer):
        (tmp_path / f"actor-{os.getpid()}").touch()
        while len(list(tmp_path.glob("actor-*"))) < 2:
            time.sleep(0.05)

    def plan():
        yield units_for(Location.of(tmp_path), "actors", [meet] * 2, on_actor=True)
        return (yield units_for(Location.of(tmp_path), "task", [lambda writer: 7]))

    with open_executor(Resources(deadline=45, retries=0), 2, ()) as executor:
        assert executor.run(plan())[0].info == 7


def after_an_actor_has_started(folder, works, **declared):
    """Returns the process id of the actor, which holds one of the cluster's two CPUs, and the tasks' results."""

    def plan():
        (actor,) = yield units_for(Location.of(folder), "actor", [lambda writer: os.getpid()], on_actor=True)
        receipts = yield units_for(Location.of(folder), "task", works, **declared)
        return actor.info, [receipt.info for receipt in receipts]

    with open_executor(Resources(retries=0), 1, ()) as executor:
        executor.backend.size_actors(TASK_BYTES)
        return executor.run(plan())


def test_tasks_and_actors_are_named_after_their_stage(cluster, tmp_path):
    def own_names(writer):
        import ray

        context = ray.get_runtime_context()
        return [context.get_task_name(), context.get_actor_id() and context.get_actor_name()]

    with open_executor(Resources(retries=0), 1, ()) as executor, executor.stage("embed"):
        (task,) = executor.run(run_units(units_for(Location.of(tmp_path), "task", [own_names])))
        (call,) = executor.run(run_units(units_for(Location.of(tmp_path), "call", [own_names], on_actor=True)))
    assert task.info == ["embed: own names", None]
    assert call.info[0] == "embed: own names" and call.info[1].startswith("embed: actor ")


def test_an_idle_actor_takes_its_share_of_a_queue_of_tasks(cluster, tmp_path):
    def work(writer):
        time.sleep(0.3)
        return os.getpid()

    actor, processes = after_an_actor_has_started(tmp_path, [work] * 8)
    assert 3 <= processes.count(actor) < 8


@pytest.mark.parametrize("is_large", [False, True])
def test_an_idle_actor_gives_up_its_cpu_to_tasks_that_ray_has_queued(cluster, tmp_path, monkeypatch, is_large):
    """Large tasks get the CPU with no delay, and small ones after they have been held for the actor in vain."""
    setting, seconds = ("_STARVED_SECONDS", 600) if is_large else ("_HOLD_SECONDS", 0)
    monkeypatch.setattr(f"graphops_workflows.executor.ray_backend.{setting}", seconds)

    def meet(writer):
        (tmp_path / f"running-{os.getpid()}").touch()
        deadline = time.monotonic() + 40
        while len(list(tmp_path.glob("running-*"))) < 2 and time.monotonic() < deadline:
            time.sleep(0.05)
        return len(list(tmp_path.glob("running-*")))

    declared = {"holds": TASK_BYTES} if is_large else {}
    actor, results = after_an_actor_has_started(tmp_path, [lambda writer: os.getpid(), meet, meet], **declared)
    assert results[1:] == [2, 2]
    assert (results[0] == actor) != is_large


def test_the_warning_that_triton_failed_reaches_the_driver_once(cluster, tmp_path):
    def choose_kernel(writer):
        import torch

        from graphops.propagate.kernels import kernel_for_sums

        kernel_for_sums.cache_clear()
        warnings.simplefilter("always", UserWarning)  # as if each unit ran in a new worker
        return kernel_for_sums(torch.device("cpu")).__name__  # Triton cannot launch on a CPU

    units = units_for(Location.of(tmp_path), "unit", [choose_kernel] * 2, on_actor=True)
    with open_executor(Resources(), 1, ()) as executor, pytest.warns(UserWarning) as raised:
        assert [receipt.info for receipt in executor.run(run_units(units))] == ["TorchKernel"] * 2
    assert sum("Triton does not work here" in str(each.message) for each in raised) == 1


def test_killed_tasks_actors_and_nodes(cluster, clean, tmp_path, caplog):
    def kill_workers():
        wait_until(lambda: workers(cluster, "ray::partition: "), "a task")[0].kill()
        wait_until(lambda: receipts(tmp_path, "embed"), "the first slab")
        wait_until(lambda: workers(cluster, "ray::embed: "), "a busy actor")[0].kill()

    with ThreadPoolExecutor(1) as pool, losing_nodes(cluster, 2, after="^score-"):
        killing = pool.submit(kill_workers)
        run(tmp_path, clean[0], CANDIDATES, ON_RAY, **JOB)
        killing.result()
    assert_equals_clean(tmp_path, clean)
    assert "again after ActorDiedError" in caplog.text or "again after ActorUnavailableError" in caplog.text


def test_nodes_are_lost_in_the_middle_of_a_layer_in_blocks(cluster, clean, tmp_path, caplog):
    candidates = [{"name": "a", "dim": 8, "weights": "mean", "layers": 4}]
    run(tmp_path / "slabs", clean[0], candidates, **JOB)
    with losing_nodes(cluster, 2, after=r"/layer-2-\d"):  # both, as only one may have a ready actor
        run(tmp_path, clean[0], candidates, ON_RAY | {"ranges": 6}, **JOB)
    assert re.search(r"/layer-2-\d again after Actor", caplog.text)
    np.testing.assert_allclose(saved(tmp_path, "a-4")[1], saved(tmp_path / "slabs", "a-4")[1], atol=1e-5)


def test_a_driver_killed_in_each_stage(cluster, clean, tmp_path):
    job = tmp_path / "job.yaml"
    job.write_text(
        yaml.safe_dump(JOB | {"graph": clean[0], "candidates": CANDIDATES, "resources": ON_RAY, "keep": "all"})
    )
    out, finished = tmp_path / "out", {}
    for stage in ("partition", "sample", "embed", "score", "save"):
        command = ["graphops", "run", job, "--out", out, "--set", f"resources.address={cluster.address}"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as driver:
            wait_until(lambda stage=stage: receipts(out, stage), f"the {stage} stage")
            driver.kill()
        if stage != "save":  # so short that the kill may come after its end
            assert check(out).status == "unfinished"
        finished |= {path: path.stat().st_mtime_ns for path in receipts(out, stage) if path not in finished}
    run(out, clean[0], CANDIDATES, {"actors": 1, "shards": 2}, keep="all", **JOB)
    assert_equals_clean(out, clean)
    assert {path: path.stat().st_mtime_ns for path in finished} == finished  # nothing finished was redone


def test_a_unit_that_always_crashes_fails_the_run(cluster, tmp_path):
    def plan():
        yield [Unit(Location.of(tmp_path / "stage/unit.json"), lambda writer: os._exit(1), ())]

    with (
        open_executor(Resources(retries=1), 1, ()) as executor,
        pytest.raises(RunError, match=r"stage/unit failed 2 times.*WorkerCrashed"),
    ):
        executor.run(plan())


def test_an_actor_that_fails_every_call_is_replaced(cluster, tmp_path):
    def work(writer):
        broken = tmp_path / "broken"
        with suppress(FileExistsError), broken.open("x") as file:
            file.write(str(os.getpid()))
        if broken.read_text() == str(os.getpid()):
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        time.sleep(0.2)
        return 1

    with open_executor(Resources(retries=1), 2, ()) as executor:
        receipts = executor.run(run_units(units_for(Location.of(tmp_path), "unit", [work] * 8, on_actor=True)))
    assert [receipt.info for receipt in receipts] == [1] * 8


@pytest.mark.parametrize("on_actor", [False, True])
def test_a_hung_unit_is_tried_elsewhere_and_a_long_one_is_left_alone(cluster, tmp_path, monkeypatch, on_actor):
    from graphops_workflows.executor.ray_backend import RayBackend

    # On a busy machine an actor takes longer than this deadline to import torch, so its start is not timed.
    deadline, watch = 6, RayBackend._watch_deadline
    monkeypatch.setattr(RayBackend, "_watch_deadline", lambda backend: [] if backend._starting else watch(backend))

    def work(writer):
        if not (tmp_path / "hung").exists():
            (tmp_path / "hung").write_text(str(os.getpid()))
            time.sleep(300) if on_actor else os.kill(os.getpid(), signal.SIGSTOP)
        started = time.monotonic()
        while time.monotonic() < started + deadline + 1:
            pass
        return os.getpid()

    try:
        with open_executor(Resources(retries=1, deadline=deadline), 1, ()) as executor:
            (receipt,) = executor.run(run_units(units_for(Location.of(tmp_path), "unit", [work], on_actor=on_actor)))
    finally:
        with suppress(ProcessLookupError):
            os.kill(hung := int((tmp_path / "hung").read_text()), signal.SIGKILL)
    assert receipt.info != hung


def test_writes_to_s3_do_not_queue_in_memory(s3):
    assert Location.of("s3://bucket/any").resolve()[0].__reduce__()[1][0]["background_writes"] is False


def test_the_deadline_names_what_is_waited_for(cluster, clean, tmp_path):
    with pytest.raises(RunError, match=r"no progress for 8 s.*an actor with 0 CPU, 1 GPU.*has 2 CPU, 0 GPU"):
        run(tmp_path, clean[0], CANDIDATES, {"executor": "ray", "device": "cuda", "deadline": 8})


def test_workers_prove_their_storage_and_version(cluster, tmp_path):
    unit = Unit(Location.of(tmp_path / "unit.json"), lambda writer: {}, ())

    def plan():
        yield [unit]

    with (
        open_executor(Resources(), 1, (Location.of(tmp_path / "unshared"),)) as executor,
        pytest.raises(InputError, match="cannot see"),
    ):
        executor.run(plan())
    assert "the driver 0.0.1" in str(run_unit(unit, WorkerSetup("0.0.1", (), 0)))


def test_everything_on_a_flaky_s3(cluster, s3, clean, tmp_path):
    graph = {name: f"s3://bucket/my graph/{name}" for name in clean[0]}
    for name, uri in graph.items():
        (Location.of(uri) / "part-0").write(Location.of(clean[0][name]).read())
    s3.flaky = True
    try:
        run(
            "s3://bucket/out",
            graph,
            CANDIDATES,
            ON_RAY | {"shards": 2, "slab_width": 64},
            scratch="s3://bucket/scratch",
            **JOB,
        )
        assert check("s3://bucket/out", "s3://bucket/history").status == "fine"
    finally:
        s3.flaky = False
        s3.remaining.clear()
    assert s3.failed >= 12
    records = [name for name in Location.of("s3://bucket/history").files() if not name.startswith("_nodes/")]
    assert not Location.of("s3://bucket/scratch").files() and len(records) == 1
    for name in Location.of("s3://bucket/out").files():
        (Location.of(tmp_path) / name).write((Location.of("s3://bucket/out") / name).read())
    assert_equals_clean(tmp_path, clean)
    old = pq.read_table(clean[0]["edges"])[:50]
    new = pa.table(
        {"src": -1 - np.arange(50) % 7, "dst": old["dst"]} | {name: old[name] for name in old.column_names[2:]}
    )
    nodes = pq.read_table(clean[0]["nodes"])[:7].set_column(0, "id", pa.array(-1 - np.arange(7)))
    assert load("s3://bucket/out").transform(new, nodes) == load(tmp_path).transform(new, nodes)


@pytest.mark.parametrize("failing", [("PUT", "/bucket/to"), ("DELETE", "/bucket/from/a"), ("PUT", "/bucket/from/")])
def test_a_move_on_s3_survives_a_failure_of_each_request(s3, failing):
    source, target = Location.of("s3://bucket/from/a"), Location.of("s3://bucket/to")
    source.write(str(failing).encode())
    s3.remaining[failing], before = 4, s3.failed
    source.move(target)
    s3.remaining.clear()
    assert s3.failed > before and target.read() == str(failing).encode() and not source.exists()
    with pytest.raises(OSError):
        source.move(target)


def test_the_cache_of_remote_shards_is_bounded(s3, clean):
    candidates, limit = [{"name": "a", "dim": 8}], 6000
    remote = run("s3://bucket/cached", clean[0], candidates, {"shards": 3, "cache": limit}, **JOB)
    assert 0 < sum(map(len, local_copies.held.values())) <= limit
    assert_same_scores(remote, run(clean[1].parent / "local", clean[0], candidates, **JOB))


def test_leases_on_s3(s3, monkeypatch):
    monkeypatch.setattr(locking, "HEARTBEAT_SECONDS", 0.1)
    folder = Location.of("s3://bucket/leased/_graphops")
    with locking.exclusive(folder), pytest.raises(RunError, match="another run"), locking.exclusive(folder):
        pass
    (folder / "leases/dead").write(b"no heartbeat")
    with locking.exclusive(folder) as still_held:
        still_held()
        assert "dead" not in (folder / "leases").files()
        with pytest.raises(RunError, match="taken over"):
            for _ in range(20):  # a heartbeat in flight can put the lease back
                (folder / "leases").delete_tree()
                still_held()
