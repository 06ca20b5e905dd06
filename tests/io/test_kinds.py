"""A column as people write it gives what the typed column gives."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphops import InputError, read_graph
from graphops.io import cells
from graphops.io.kinds import read_amounts
from graphops.io.settings import GraphSource
from graphops.io.tables import Batch
from graphops.tables.inspection import table_files
from graphops_workflows import rank
from support import write

COUNT = 40
AMOUNTS = np.round(np.random.default_rng(0).uniform(-3000, 9000, COUNT), 2)
DAYS = [datetime.date(2024, 1, 1) + datetime.timedelta(days=9 * step) for step in range(COUNT)]


@pytest.fixture
def encoded(tmp_path):
    def read(values, kinds=(), **settings):
        nodes = write(tmp_path / "nodes", {"id": range(COUNT), "v": values})
        columns = {"features": "v", "kinds": dict(kinds)}
        graph = read_graph(None, nodes, columns=columns, bad_features="impute", **settings)
        return graph.features[np.argsort(graph.ids)]

    return read


def _swapped(text):
    return text.translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    "spell",
    [
        "{:,.2f}".format,
        lambda amount: f"{'-' * bool(amount < 0)}${abs(amount):,.2f}",
        lambda amount: f"({-amount:,.2f})" if amount < 0 else f"{amount:,.2f}",
        lambda amount: _swapped(f"{amount:,.2f}") + " €",
        lambda amount: f"{amount:,.2f}".replace(",", " "),
        lambda amount: f"{100 * amount:.0f}%",
    ],
    ids=["thousands", "dollars", "brackets", "euros", "spaces", "per cent"],
)
def test_written_numbers(encoded, spell):
    np.testing.assert_allclose(encoded([spell(amount) for amount in AMOUNTS]), encoded(AMOUNTS), rtol=1e-6)


@given(st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=20))
def test_any_amount_is_read_back_in_either_form(cents):
    spelled = [f"{each / 100:,.2f}" for each in cents]
    for form, text in ((cells.POINT, spelled), (cells.COMMA, map(_swapped, spelled))):
        assert cells.parse_written_numbers(pa.array(text), form).to_pylist() == [each / 100 for each in cents]


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y 00:00", "%d %b %Y", "%Y-%m-%dT00:00Z"])
def test_written_dates_with_one_missing(encoded, form):
    written = ["NA"] + [day.strftime(form) for day in DAYS[1:]]
    np.testing.assert_array_equal(encoded(written), encoded([None, *DAYS[1:]]))


def test_dates_that_could_be_either_way_round_are_refused_until_the_form_is_given(encoded):
    days = [datetime.date(2024, 1 + step % 12, 1 + step % 11) for step in range(COUNT)]
    written = [day.strftime("%d/%m/%Y") for day in days]
    with pytest.raises(InputError, match=r"graph\.text\.date_format"):
        encoded(written)
    np.testing.assert_array_equal(encoded(written, text={"date_format": "%d/%m/%Y"}), encoded(days))


def test_tags_give_a_column_each(encoded):
    tags = [["Drama", "Comedy"], ["Drama"], ["War", "Comedy"], ["War"]] * 10
    expected = [[tag in some for tag in ("Comedy", "Drama", "War")] for some in tags]
    np.testing.assert_array_equal(encoded(["|".join(some) for some in tags]), expected)
    np.testing.assert_array_equal(encoded(tags), expected)


@pytest.mark.parametrize(
    ("values", "kinds"),
    [(["0", "1", "2", "3+"], {}), (["01234", "90210", "10001", "60601"], {}), ([7, 8, 9, 10], {"v": "category"})],
)
def test_codes_are_categories(encoded, values, kinds):
    found = encoded(values * 10, kinds)
    assert found.shape == (COUNT, 4)
    assert (found.sum(axis=0) == 10).all()


def test_a_word_among_numbers_is_named(encoded):
    with pytest.raises(InputError, match=r"row 6.*'twelve'.*graph\.columns\.kinds\.v"):
        encoded(["twelve" if row == 5 else str(amount) for row, amount in enumerate(AMOUNTS)])


def test_a_category_spelled_in_two_ways_is_pointed_out(encoded):
    with pytest.warns(UserWarning, match="both 'North' and 'north'"):
        encoded(["North", *["north", "south", "south"] * 13])


def test_a_european_export_with_an_empty_column(tmp_path):
    (tmp_path / "nodes.csv").write_text("id;amount;note\n1;5 734,47;\n2;373,56;\n")
    graph = read_graph(None, tmp_path / "nodes.csv", columns={"features": "*"}, bad_features="zero")
    np.testing.assert_allclose(np.sort(graph.features[:, 0]), [373.56, 5734.47])


def test_a_warehouses_null_is_no_class(tmp_path):
    (tmp_path / "nodes.csv").write_text("id,label\n1,a\n2,\\N\n3,b\n")
    graph = read_graph(None, tmp_path / "nodes.csv")
    assert (graph.classes, graph.labels[np.argsort(graph.ids)].tolist()) == (("a", "b"), [0, -1, 1])


def test_numbers_after_an_unnamed_index_are_a_header(tmp_path):
    pd.DataFrame([[5, 6], [6, 7]]).to_csv(tmp_path / "edges.csv")
    assert sorted(read_graph(tmp_path / "edges.csv").ids) == [5, 6, 7]


class TestFrames:
    EDGES = {"src": [1, 2, 3], "dst": [2, 3, 4]}  # noqa: RUF012

    def _size(self, edges, nodes=None, **job):
        graph = rank(edges, nodes, **job, candidates=[{"name": "a", "dim": 8}]).metrics["graph"]
        return graph["nodes"], graph["edges"]

    def test_a_column_that_is_not_used_is_not_converted(self):
        edges = pd.DataFrame(self.EDGES).assign(mixed=[1, "a", object()], band=lambda rows: pd.cut(rows.src, 2))
        assert self._size(edges) == (4, 3)

    @pytest.mark.parametrize("make", [pl.LazyFrame, lambda rows: ds.dataset(pa.table(rows)), pa.record_batch])
    def test_whatever_offers_arrow(self, make):
        assert self._size(make(self.EDGES)) == (4, 3)

    def test_faults_name_their_column(self):
        with pytest.raises(InputError, match="two columns called 'age'"):
            self._size(self.EDGES, pd.DataFrame([[1, 2, 3]], columns=["id", "age", "age"]))
        with pytest.raises(InputError, match="'age'"):
            self._size(
                self.EDGES, pd.DataFrame({"id": [1, 2], "age": [3, object()]}), graph={"columns": {"features": "*"}}
            )


@pytest.mark.parametrize(("usual", "other"), [("${}", "¥{}"), ("{} EUR", "{} CHF"), ("USD {}", "CAD ${}")])
@pytest.mark.parametrize("together", [True, False], ids=["in one file", "in two files"])
def test_amounts_in_two_currencies_are_refused(tmp_path, usual, other, together):
    amounts = [usual.format(each) for each in range(70)] + [other.format(each) for each in range(70)]
    for part, rows in enumerate([slice(0, 140)] if together else [slice(0, 70), slice(70, 140)]):
        write(tmp_path / f"part-{part}", {"id": range(140)[rows], "v": amounts[rows]})
    with pytest.raises(InputError, match="different currencies"):
        read_graph(None, tmp_path, columns={"features": "v"})


def test_a_sign_and_its_code_are_one_currency(encoded):
    written = [f"€{amount}" if amount > 3000 else f"{amount} EUR" for amount in AMOUNTS]
    np.testing.assert_allclose(encoded(written), encoded(AMOUNTS), rtol=1e-6)


def test_the_zero_date_of_mysql_is_missing(encoded):
    np.testing.assert_array_equal(encoded(["0000-00-00", *map(str, DAYS[1:])]), encoded([None, *DAYS[1:]]))


def test_an_infinite_amount_is_named(tmp_path):
    amounts = {"amount": [1.0, None, np.inf]}
    (file,) = table_files("orders", str(write(tmp_path / "orders", amounts)), GraphSource(), [], [])
    with pytest.raises(InputError, match="'amount', row 3, holds inf"):
        read_amounts(Batch(pa.table(amounts), file, 0), "amount", "")
