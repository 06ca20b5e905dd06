"""The check that a question does not add up amounts in different currencies.

This covers a table that names each row's currency in a column of its own. Currency signs inside the amounts are
checked where numbers are parsed, in `graphops.io.kinds`.
"""

import re
from collections.abc import Collection

import pyarrow as pa

from graphops.errors import InputError
from graphops.io.cells import without_null_words
from graphops.io.ids import plain
from graphops.tables.dataset import Dataset
from graphops.tables.finding.names import words_of
from graphops.tables.finding.sample import TableSample

_CURRENCY_WORDS = {"currency", "ccy", "curr"}
_MONEY = re.compile(r"amount|amt|price|total|revenue|cost|value|fee|spend|spent|paid|sales|charge|balance")
_EXCHANGE_RATE_WORDS = {"fx", "rate", "exchange"}
_CONVERTED_WORDS = {"base", "home", "converted", "reporting", "usd", "eur", "gbp"}


def require_one_currency(dataset: Dataset, name: str, column: str, of: str, read: Collection[str]) -> None:
    """Refuse a target of money if the first rows show an entity with amounts in several currencies.

    Args:
        dataset: The linked tables.
        name: The target table.
        column: The target column, whose values are added up or compared.
        of: The entity table.
        read: The columns that the question reads. The currency or an exchange rate among them settles the matter.
    """
    table = dataset.tables[name]
    words = set(words_of(column))
    if not _MONEY.search(column.casefold()) or words & _CONVERTED_WORDS:
        return
    if any(_EXCHANGE_RATE_WORDS.intersection(words_of(each)) for each in read):
        return
    sample = TableSample(name, list(table.files), dataset.source.text)
    settled = {table.files[0].column(each) for each in (*read, *dataset.source.tables[name].kinds)}
    entity = next((link.columns for link in table.links.values() if link.parent == of), ())
    for other in sample.columns:
        if other in settled or not _CURRENCY_WORDS.intersection(words_of(other)) or not sample.could_be_key(other):
            continue
        currencies = _currencies_of_one_entity(sample, entity, other)
        if len(currencies) > 1 and not words.intersection(each.casefold() for each in currencies):
            raise InputError(
                f"{name}.{column} holds amounts in several currencies: {other!r} has both {currencies[0]!r} and "
                f"{currencies[1]!r}. Convert them to one, or choose one with question.where. If they are converted "
                f"already, set {table.key}.kinds.{other} to category"
            )


def _currencies_of_one_entity(sample: TableSample, entity: tuple[str, ...], column: str) -> list[str]:
    """Return the currencies of the entity that has the most. Without `entity` columns, all rows count as one."""
    rows = pa.concat_tables(
        pa.table(
            [without_null_words(plain(batch.table[column])), *(plain(batch.table[each]) for each in entity)],
            names=[column, *entity],
        )
        for batch in sample.batches((column, *entity))
    )
    if not entity:
        return sorted(rows[column].drop_null().unique().to_pylist())
    groups = rows.drop_null().group_by(list(entity), use_threads=False).aggregate([(column, "distinct")])
    return sorted(max(groups[f"{column}_distinct"].to_pylist(), key=len, default=[]))
