"""Writing a synthetic graph or database to a folder, with its parts generated in parallel."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import yaml

from graphops.errors import InputError
from graphops.io.location import Location
from graphops.runtime.checked import read_checked, write_checked
from graphops.synthetic import BlockModel
from graphops.tables.shop import Shop

_MAX_THREADS = 8  # each holds about 200 MB
_JOB = "job.yaml"


def generate(model: BlockModel | Shop, out: Location) -> None:
    """Write generated tables to a folder, replacing earlier generated ones but never other files.

    No part is moved into place until all have been generated.

    Args:
        model: What to generate.
        out: The folder to write to.

    Examples:
        >>> generate(BlockModel(nodes=100, degree=4, classes=2, homophily=0.9), Location.of("small"))
        >>> len(pd.read_parquet("small/nodes"))
        100
    """
    record = out / "_generated.json"
    staging = out / "_generating"
    earlier = set((read_checked(record) or {}).get("files", ()))
    tables = {table for table, _, _ in model.parts()}
    present = {f"{table}/{name}" for table in tables for name in (out / table).files()}
    job = [_JOB] if isinstance(model, Shop) and model.months else []
    present |= {name for name in job if (out / name).exists()}
    for name in sorted(present - earlier):
        raise InputError(f"{out / name} was not written by `graphops generate`. Move it, or choose another --out")
    parts = {f"{table}/part-{number:05}.parquet": (table, number, rows) for table, number, rows in model.parts()}
    # NumPy and Arrow release the GIL, so threads are enough.
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
        list(pool.map(lambda name: model.write_part(*parts[name], staging / name), parts))
    for name in present:
        (out / name).delete()
    write_checked(record, {"model": asdict(model), "files": [*parts, *job]})
    for name in parts:
        (staging / name).move(out / name)
    staging.delete_tree()
    for name in job:
        (out / name).write(yaml.safe_dump(Shop.job(), sort_keys=False, default_flow_style=None).encode())
