"""How names and values add up to a link, a doubt or nothing."""

import numpy as np
import pandas as pd
import pytest

from graphops import InputError
from graphops.io.location import Location
from graphops.io.settings import GraphSource, TableSource
from graphops.tables.finding.candidates import ACCEPTED, RoleCandidate, resolve
from graphops.tasks.question import Question
from graphops_workflows.job.tables import link_tables
from support import day, write_tables

ROWS = 2000
CUSTOMERS = pd.DataFrame({"customer_id": range(1, 201), "age": np.arange(200) % 60})
PRODUCTS = pd.DataFrame({"id": range(1, 301), "price": np.linspace(1, 9, 300)})


def draw(low, high, seed=0):
    return np.random.default_rng(seed).integers(low, high + 1, ROWS)


@pytest.fixture
def find(tmp_path):
    def find(orders, stated=None, **tables):
        orders = pd.DataFrame({"placed_at": day(np.linspace(0, 300, ROWS))} | orders)
        folder = write_tables(tmp_path / "shop", {"customers": CUSTOMERS, "orders": orders} | tables)
        source = GraphSource(database=str(folder), tables=stated or {})
        return link_tables(source, Question("customers", any="orders", within="30d"), None, Location.of(tmp_path))

    return find


def links(linked, table="orders"):
    return linked.schema()[table]["links"]


@pytest.mark.parametrize(
    ("points", "chosen", "doubts"),
    [([0, 1], 1, []), ([1, 1, 0], None, [0, 1]), ([-1, -2], None, [0]), ([-2], None, []), ([], None, [])],
)
def test_the_resolver_takes_only_a_sole_best_candidate(points, chosen, doubts):
    found = resolve(RoleCandidate(place, ACCEPTED + more, "") for place, more in enumerate(points))
    assert (found.chosen and found.chosen.value) == chosen
    assert [each.value for each in found.doubts] == doubts


@pytest.mark.parametrize("name", ["cust", "cust_id", "customer", "id_customer", "BillingCustomerID", "client_id"])
def test_the_entities_are_linked_and_other_ids_in_their_range_are_not(find, name):
    linked = find({name: draw(1, 200), "product_id": draw(1, 200, 1), "store_no": draw(1, 195, 2)})
    assert links(linked) == {name: "customers"}


@pytest.mark.parametrize("name", ["n_products", "products", "num_product", "product_count", "product"])
def test_a_count_is_not_a_link(find, name):
    linked = find({"customer_id": draw(1, 200), "product_id": draw(1, 300), name: draw(1, 20)}, products=PRODUCTS)
    assert links(linked) == {"customer_id": "customers", "product_id": "products"}
    assert linked.kinds()["orders"][name] == "number"


@pytest.mark.parametrize(
    "orders", [{"account_ref": draw(1, 200)}, {"customer_id": draw(1, 900)}], ids=["values alone", "name alone"]
)
def test_a_doubtful_link_that_the_question_needs_stops_the_run_and_its_advice_works(find, orders):
    (column,) = orders
    with pytest.raises(InputError, match=rf"Set graph\.tables\.orders\.links\.{column} to customers\.customer_id "):
        find(orders)
    stated = {"orders": TableSource(links={column: "customers.customer_id"})}
    assert links(find(orders, stated)) == {column: "customers"}


def test_a_tie_that_the_question_does_not_need_is_a_warning(find):
    orders = {"customer_id": draw(1, 200), "product_id": draw(1, 300)}
    linked = find(orders, products=PRODUCTS, dim_product=PRODUCTS)
    assert links(linked) == {"customer_id": "customers"}
    assert "graph.tables.orders.links.product_id" in linked.dataset.warnings[0]


def test_a_tie_that_would_leave_rows_without_a_time_stops_the_run(find):
    visits = pd.DataFrame({"id": range(1, 301), "customer_id": draw(1, 200)[:300], "at": day(np.arange(300))})
    clicks = pd.DataFrame({"customer_id": draw(1, 200), "visit_id": draw(1, 300)})
    with pytest.raises(InputError, match=r"graph\.tables\.clicks\.links\.visit_id"):
        find({"customer_id": draw(1, 200)}, visits=visits, fct_visits=visits, clicks=clicks)


@pytest.mark.parametrize("share", [0.55, 0.95])
def test_codes_are_not_linked_to_a_table_that_only_starts_with_their_name(find, share):
    codes = [f"S{each:02}" for each in range(20)]
    owners = [code if place < share * 20 else f"F{place}" for place, code in enumerate(codes)]
    shops = pd.DataFrame([(year, code) for year in (1, 2, 3) for code in codes], columns=["season", "shop_id"])
    orders = {"customer_id": draw(1, 200), "season": draw(1, 3), "shop_id": np.array(codes)[draw(0, 19)]}
    linked = find(orders, shops=shops, shop_franchises=pd.DataFrame({"franchise_id": owners, "size": 1}))
    assert links(linked) == {"customer_id": "customers", "season,shop_id": "shops"}


def test_numbers_with_gaps_do_not_match_by_chance(find):
    ids = np.random.default_rng(0).choice(10**6, 200, replace=False)
    linked = find({"account_ref": ids[draw(0, 40)]}, customers=CUSTOMERS.assign(customer_id=ids))
    assert links(linked) == {"account_ref": "customers"}


def test_the_order_of_a_parents_rows_is_no_evidence(find):
    shuffled = PRODUCTS.sample(frac=1, random_state=0)
    linked = find({"customer_id": draw(1, 200), "n_product": draw(1, 100)}, products=shuffled)
    assert links(linked) == {"customer_id": "customers"}


def test_a_table_of_details_does_not_compete_with_its_main_table(find):
    vans = pd.DataFrame({"plate_no": [f"AB{each}" for each in range(40)], "seats": 2})
    orders = {"customer_id": draw(1, 200), "plate_no": vans.plate_no.to_numpy()[draw(0, 37)]}
    linked = find(orders, vans=vans, inspections=vans[:38].rename(columns={"seats": "faults"}))
    assert links(linked)["plate_no"] == links(linked, "inspections")["plate_no"] == "vans"


def test_a_measure_and_a_time_are_no_key_of_two_columns(find):
    ranks = pd.DataFrame({"customer_id": 1, "rank": np.arange(ROWS) % 5, "placed_at": day(np.arange(ROWS) // 5)})
    orders = {"customer_id": draw(1, 200), "rank": draw(0, 4), "placed_at": day(draw(0, 300))}
    assert links(find(orders, standings=ranks)) == {"customer_id": "customers"}


def test_a_key_that_is_unique_by_chance_is_not_kept(find):
    linked = find({"customer_id": draw(1, 200), "voucher_code": range(ROWS)})
    assert linked.schema()["orders"]["id"] == []


def test_every_neighbour_is_read_and_only_far_tables_give_way_to_the_limit(find, monkeypatch):
    monkeypatch.setattr("graphops.tables.finding.finder.MAX_TABLES", 3)
    calls = pd.DataFrame({"customer_id": draw(1, 200), "product_id": draw(1, 300), "at": day(draw(0, 300))})
    linked = find({"customer_id": draw(1, 200)}, calls=calls, mails=calls, visits=calls, products=PRODUCTS)
    assert set(linked.schema()) == {"customers", "orders", "calls", "mails", "visits"}
    assert linked.dataset.warnings == (
        "graph.tables: not read, as 3 other tables are nearer to the question: products",
    )


def test_users_without_a_table_are_not_taken_for_products(find):
    orders = {"customer_id": draw(1, 200), "product_id": draw(1, 300), "user_id": draw(1, 300, 1)}
    assert links(find(orders, products=PRODUCTS)) == {"customer_id": "customers", "product_id": "products"}


@pytest.mark.parametrize("via", ["winner_id", "matches.Winner_ID"])
def test_via_settles_a_doubt_about_its_own_link_only(tmp_path, via):
    matches = pd.DataFrame(
        {"date": day(np.linspace(0, 300, ROWS)), "winner_id": draw(1, 300), "loser_id": draw(1, 300, 1)}
    )
    source = GraphSource(database=str(write_tables(tmp_path / "tour", {"players": PRODUCTS, "matches": matches})))

    def find(via):
        return link_tables(
            source, Question("players", any="matches", within="30d", via=via), None, Location.of(tmp_path)
        )

    with pytest.raises(InputError, match="may point to 'players'"):
        find(None)
    assert links(find(via), "matches") == {"winner_id": "players"}
