"""The wall time of each command after a question, on a small and a large shop. It includes starting Python."""

import subprocess
import sys
import tempfile
from functools import partial

from benchmarks.common import main, seconds, table
from benchmarks.questions import ORDERS_PER_CUSTOMER
from graphops.io.location import Location
from graphops.tables.shop import Shop
from graphops_workflows.generate import generate

_SHOPS = (Shop(1000, months=0, seed=7), Shop(200_000, months=0, seed=7))
_COMMANDS = (
    "ask shop --for-each customers --none orders --within 30d --at 2025-11-01 --out first",
    "plan first/job.yaml",
    "apply first --at 2025-12-01 --out second",
    "check second --history history",
    "explain second 7",
    "export second predictions churn.csv",
)


def _seconds_of_each(shop: Shop) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        generate(shop, Location.of(folder) / "shop")
        run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
        return [
            seconds(partial(run, [sys.executable, "-m", "graphops_workflows", *each.split()])) for each in _COMMANDS
        ]


def commands() -> str:
    rows = (
        [f"{ORDERS_PER_CUSTOMER * shop.customers:,}", *(f"{each:.1f} s" for each in _seconds_of_each(shop))]
        for shop in _SHOPS
    )
    return table(["Orders, about", *(f"`{each.split()[0]}`" for each in _COMMANDS)], rows)


SECTIONS = {"commands": commands}

if __name__ == "__main__":
    main(__doc__, SECTIONS)
