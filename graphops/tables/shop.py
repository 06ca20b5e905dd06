"""Generates a synthetic shop with customers, products and timed orders, and labels for who buys nothing next month.

The planted signal is only in the orders: before they leave, customers return more and choose cheaper products. Tastes
and fashions drift, and some customers join late, so a recommender has to take time into account.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphops.graph import blocks
from graphops.hashing import generator
from graphops.io.location import Location
from graphops.settings import MAX_NODES, require_range

# These values define the synthetic data, and are arbitrary.
_START = np.datetime64("2025-01-01", "s")
_DAYS = 360
_MONTH = 30
_PRODUCTS = 500
_ORDERS_PER_FILE = 1 << 20
_UNHAPPY_DAYS = 60  # A customer's behaviour changes this many days before leaving.
_TASTES = 10  # Each customer favours every tenth product, which a recommender can learn.
_FASHION_DAYS = 90  # The range of fashionable products moves on by 50 in this many days.


def _timestamps(days: np.ndarray) -> pa.Array:
    return pa.array(_START + (86_400 * days).astype("timedelta64[s]"))


@dataclass(frozen=True)
class Shop:
    """The settings of a synthetic shop, which writes its tables file by file.

    Attributes:
        customers: The number of customers.
        orders: The mean number of orders in a year, for a customer who does not leave.
        months: The number of monthly cutoffs, each with a question for every current customer. The last has no labels.
            With 0, there is no label table.
        seed: The random seed.
    """

    customers: int
    orders: float = 40
    months: int = 6
    seed: int = 0

    def __post_init__(self) -> None:
        require_range("customers", self.customers, 2, MAX_NODES)
        require_range("orders", self.orders, 1, _ORDERS_PER_FILE)
        require_range("months", self.months, 0, _DAYS // _MONTH - 1)

    @staticmethod
    def job() -> dict[str, Any]:
        """Return a job that predicts churn from the generated tables."""
        links = {"customer_id": "customers", "product_id": "products"}
        tables = {
            "customers": {"path": "customers", "id": "id"},
            "products": {"path": "products", "id": "id"},
            "orders": {"path": "orders", "time": "placed_at", "links": links},
        }
        labels = {"path": "churn", "of": "customers", "time": "time", "known": "known"}
        return {"graph": {"tables": tables, "labels": labels}, "predict": True}

    def parts(self) -> Iterator[tuple[str, int, slice]]:
        """Yield the table, the number and the range of products or customers of each file to write."""
        yield "products", 0, slice(0, _PRODUCTS)
        for number, rows in enumerate(blocks(0, self.customers, max(int(_ORDERS_PER_FILE / self.orders), 1))):
            yield from ((table, number, rows) for table in ["customers", "orders"] + ["churn"] * bool(self.months))

    def write_part(self, table: str, number: int, rows: slice, file: Location) -> None:
        with file.create() as sink:
            pq.write_table(
                self._products() if table == "products" else self._customer_tables(number, rows)[table], sink
            )

    def _products(self) -> pa.Table:
        """Return the product table, in order of price."""
        random = generator(self.seed, "products")
        prices = np.sort(random.lognormal(3, 0.8, _PRODUCTS)).round(2)
        return pa.table({"id": np.arange(_PRODUCTS), "price": prices, "aisle": random.choice(list("ABCD"), _PRODUCTS)})

    def _customer_tables(self, number: int, rows: slice) -> dict[str, pa.Table]:
        """Return the customers, orders and churn labels for one range of customers."""
        random = generator(self.seed, "customers", number)
        ids = np.arange(rows.start, rows.stop)
        leave_days = _DAYS / 2 + random.exponential(_DAYS, len(ids))
        buyers = np.repeat(np.arange(len(ids)), random.poisson(self.orders * random.gamma(4, 1 / 4, len(ids))))
        days = random.uniform(0, _DAYS, len(buyers))
        drift = generator(self.seed, "drift", number)
        join_days = np.where(drift.random(len(ids)) < 0.15, drift.uniform(0, _DAYS, len(ids)), 0)
        is_customer = (join_days[buyers] <= days) & (days < leave_days[buyers])
        buyers = buyers[is_customer]
        days = days[is_customer]
        is_unhappy = days > leave_days[buyers] - _UNHAPPY_DAYS
        orders = {
            "customer_id": ids[buyers],
            "product_id": (_PRODUCTS * random.random(len(days)) ** np.where(is_unhappy, 2, 1)).astype(np.int64),
            "placed_at": _timestamps(days),
            "returned": random.random(len(days)) < np.where(is_unhappy, 0.4, 0.05),
        }
        in_fashion = (50 * (days / _FASHION_DAYS + drift.random(len(days)))).astype(np.int64) + _PRODUCTS // 3
        products = np.where(drift.random(len(days)) < 0.3, in_fashion, orders["product_id"])
        tastes = (ids[buyers] + (days > drift.uniform(0, _DAYS, len(ids))[buyers])) % _TASTES  # It changes once.
        orders["product_id"] = products + (drift.random(len(days)) < 0.7) * (tastes - products % _TASTES)
        questions = []
        for day in range(_DAYS - _MONTH * (self.months - 1), _DAYS + 1, _MONTH):
            asked = np.flatnonzero((join_days < day) & (leave_days > day - _MONTH))
            is_open = day == _DAYS
            has_churned = ~np.isin(asked, buyers[(days >= day) & (days < day + _MONTH)])
            times = {
                "time": _timestamps(np.full(len(asked), day)),
                "known": _timestamps(np.full(len(asked), day + _MONTH)),
            }
            questions.append(
                pa.table({"id": ids[asked], **times, "label": pa.array(has_churned, mask=np.full(len(asked), is_open))})
            )
        customers = pa.table({"id": ids, "region": random.choice(["north", "south", "west"], len(ids))})
        labels = {"churn": pa.concat_tables(questions)} if questions else {}
        return {"customers": customers, "orders": pa.table(orders), **labels}
