"""A date may be a key, alone or beside other columns."""

import pytest

from graphops_workflows import ask
from support import steady_shop

QUESTION = {"for_each": "customers", "count": "orders", "within": "30d", "predict": {"model": "linear"}}
SHOP = steady_shop(60)
ORDERS = SHOP["orders"].assign(day=SHOP["orders"].placed_at.dt.date)
PROMOTIONS = ORDERS[["channel", "day"]].drop_duplicates().assign(discount=lambda rows: rows.index % 5)


def test_a_declared_key_of_a_text_and_a_date_links_every_row(shop):
    shop.run("""create table weather (city text, day date, rain integer, primary key (city, day));
        create table trips (customer_id integer references customers (id), city text, day date,
            foreign key (city, day) references weather (city, day));
        insert into weather values ('Oslo', '2025-01-01', 1), ('Oslo', '2025-01-02', 2), ('Rome', '2025-01-01', 3);
        insert into trips values (1, 'Oslo', '2025-01-02'), (2, 'Rome', '2025-01-01')""")
    schema = shop.link("trips").schema()
    assert schema["weather"]["id"] == ["city", "day"]
    assert schema["trips"]["links"] == {"customer_id": "customers", "city,day": "weather"}


@pytest.mark.parametrize("day_type", [object, "datetime64[ns]", str])
def test_a_date_matches_its_midnight_and_its_text(day_type):
    tables = SHOP | {"orders": ORDERS, "promotions": PROMOTIONS.astype({"day": day_type})}
    roles = {
        "promotions": {"id": ["channel", "day"]},
        "orders": {"time": "placed_at", "links": {"channel,day": "promotions"}},
    }
    metrics = ask(tables, **QUESTION, graph={"tables": roles}).metrics
    assert metrics["tables"]["orders"]["dangling"]["channel,day"] == 0
