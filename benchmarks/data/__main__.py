"""Builds the benchmarks' data from its public sources. It needs git, pip and the internet."""

import argparse
import json
from pathlib import Path

from benchmarks.data.graphs import GRAPHS
from benchmarks.data.rows import ROWS
from benchmarks.data.tables import TABLES, schema_of_f1

builders = GRAPHS | TABLES | ROWS
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="where to write, and what the benchmarks then take as --graphs")
parser.add_argument("--only", nargs="+", choices=list(builders), default=list(builders))
given = parser.parse_args()
for name in given.only:
    frames = builders[name]()
    (given.folder / name).mkdir(parents=True, exist_ok=True)
    for table, frame in frames.items():
        frame.to_parquet(given.folder / name / f"{table}.parquet", index=False)
    if name == "f1":
        (given.folder / name / "schema.json").write_text(json.dumps(schema_of_f1(frames)))
    print(name, {table: len(frame) for table, frame in frames.items()}, flush=True)
