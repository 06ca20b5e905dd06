import os

import pytest
from hypothesis import HealthCheck, settings

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.pop("RAY_ADDRESS", None)
if "PYTEST_XDIST_WORKER" in os.environ:  # threads that spin while they wait would starve the other worker
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
settings.register_profile(
    "seeded", derandomize=True, max_examples=25, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def small_files(tmp_path_factory):
    from support import random_tables, write_graph  # NumPy must load after the switches above

    return write_graph(tmp_path_factory.mktemp("small"), *random_tables(), row_group_size=64)


@pytest.fixture(scope="session")
def small_graph(small_files):
    import graphops

    return graphops.read_graph(**small_files)
