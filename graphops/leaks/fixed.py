"""The setting `graph.tables.NAME.fixed`, by which a user states that a column never changes and so cannot leak."""

from graphops.errors import InputError, did_you_mean
from graphops.tables.dataset import Dataset
from graphops.tables.features import Origin
from graphops.tables.inspection import QUESTION_COLUMNS


def fixed_origins(dataset: Dataset) -> frozenset[Origin]:
    """Return the columns and links that the job declares fixed, and each table whose links are all fixed."""
    found: set[Origin] = set()
    for name, settings in dataset.source.tables.items():
        if not (settings.fixed and name in dataset.tables):
            continue
        table = dataset.tables[name]
        file = table.files[0]
        for column in (column for column in settings.fixed if not file.column(column)):
            raise InputError(f"{table.key}.fixed: there is no column {column!r}. {did_you_mean(column, file.types)}")
        columns = set(map(file.column, settings.fixed))
        links = {key for key, link in table.links.items() if columns.issuperset(map(file.column, link.columns))}
        found |= {Origin(name, column) for column in (*columns, *links)}
        if links and len(links) == len(table.links):
            found.add(Origin(name, None))
    return frozenset(found)


def how_to_keep(origin: Origin, dataset: Dataset) -> str:
    """Return a sentence that tells the user which setting keeps a dropped column, or "" if none does."""
    if origin.table == QUESTION_COLUMNS and origin.table not in dataset.tables:
        return f"If it is known when a question is asked, set graph.labels.kinds.{origin.column} to its kind"
    if origin.table not in dataset.source.tables:
        return ""
    columns = origin.column or ", ".join(
        column for link in dataset.tables[origin.table].links.values() for column in link.columns
    )
    setting = f"graph.tables.{origin.table}.fixed"
    if origin.column is None:
        return f"If its rows exist with their links from the start, set {setting} to [{columns}]"
    return f"If it never changes after its row is created, set {setting} to [{columns}]"
