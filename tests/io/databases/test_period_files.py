"""Files that each hold one period of a table."""

import pytest

from graphops.io.databases import StoredTable
from graphops.io.databases.folder import Unread, with_periods_joined


def joined(names, *named):
    return {
        name: table.path
        for name, table in with_periods_joined({each: StoredTable(each) for each in names}, named).items()
    }


@pytest.mark.parametrize(
    "parts", [("Orders_2023", "Orders_2024"), ("Orders-2024-09", "Orders-2024-10"), ("Orders 2024Q1", "Orders20240401")]
)
def test_the_short_name_joins_every_table_that_is_in_parts(parts):
    found = joined([*parts, "lines_2023", "lines_2024", "stores", "sheet1", "sheet2"], "orders")
    assert found == {
        "Orders": parts,
        "lines": ("lines_2023", "lines_2024"),
        "stores": "stores",
        "sheet1": "sheet1",
        "sheet2": "sheet2",
    }


@pytest.mark.parametrize(("others", "named"), [([], ["stores"]), ([], ["orders_2024"]), (["orders"], ["orders"])])
def test_nothing_is_joined_unless_the_job_names_a_table_that_has_only_parts(others, named):
    names = ["stores", "orders_2023", "orders_2024", *others]
    assert joined(names, *named) == dict(zip(names, names, strict=True))


def test_a_part_that_cannot_be_read_is_still_there_to_be_named():
    tables = {"orders_2023": Unread("2023"), "orders_2024": StoredTable("2024")}
    assert with_periods_joined(tables, ["orders"]) == {"orders_2023": Unread("2023"), "orders": StoredTable(("2024",))}
