import os

import pytest
from hypothesis import HealthCheck, settings

import graphops
from support import random_tables, write_graph

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.pop("RAY_ADDRESS", None)
settings.register_profile(
    "seeded", derandomize=True, max_examples=25, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def small_files(tmp_path_factory):
    return write_graph(tmp_path_factory.mktemp("small"), *random_tables(), row_group_size=64)


@pytest.fixture(scope="session")
def small_graph(small_files):
    return graphops.read_graph(**small_files)
