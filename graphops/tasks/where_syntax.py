"""Checks that a question's `where` is one SQL condition whose answer depends on nothing but the row."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from graphops.errors import InputError
from graphops.io.databases.row_filter import RowFilter

_MOST_CHARACTERS = 10_000
# The classes of DuckDB's parse tree that stay within a row. Subqueries, windows and stars do not.
_ROW_EXPRESSIONS = {
    "BETWEEN",
    "CASE",
    "CAST",
    "COLLATE",
    "COLUMN_REF",
    "COMPARISON",
    "CONJUNCTION",
    "CONSTANT",
    "FUNCTION",
    "OPERATOR",
    "TYPE",
}
# Date functions are only "consistent within a query", because they use the time zone. That is fixed here.
_SCALAR_FUNCTIONS = """select function_name from duckdb_functions()
group by 1 having bool_and(function_type = 'scalar' and stability <> 'VOLATILE')"""
_PURE_MACROS = {"nullif", "if", "split_part", "date_add", "days_in_month", "fdiv", "fmod", "array_contains"}
_SESSION_FUNCTIONS = {"current_setting", "current_schemas", "in_search_path", "getvariable", "getenv"}
# A function without arguments reads the clock or the session, as now() does. These are the exceptions, in both
# directions: given one argument, age() and SQLite's strftime() take the current time for the other.
_FEWEST_ARGUMENTS = {"pi": 0, "list_value": 0, "age": 2, "strftime": 2}


def connect_sandboxed(zone: str | None = None) -> Any:
    """Return an in-memory DuckDB connection that can reach no file, network or Python variable."""
    import duckdb

    connection = duckdb.connect(
        config={
            "enable_external_access": False,
            "autoload_known_extensions": False,
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
            "threads": 1,
        }
    )
    try:
        connection.execute("set timezone = ?", [_zone_name(zone or "UTC")])
    except duckdb.Error:
        raise InputError(
            f"question.where: this version of DuckDB does not know the time zone {zone}. "
            "Set graph.timezone to a name such as Asia/Kolkata"
        ) from None
    connection.execute("set lock_configuration = true")
    return connection


def _zone_name(zone: str) -> str:
    """Return DuckDB's name for an Arrow time zone, which may be an offset such as +09:00."""
    if whole_hours := re.fullmatch(r"([+-]\d\d):?00", zone):
        return f"Etc/GMT{-int(whole_hours[1]):+}"  # these names count westwards
    return f"GMT{zone}" if zone.startswith(("+", "-")) else zone


def parse_condition(sql: str) -> RowFilter:
    """Return the names that a condition uses. Refuse one that reads other rows, or gives another answer tomorrow."""
    if len(sql) > _MOST_CHARACTERS:
        raise InputError(f"question.where has {len(sql):,} characters; the limit is {_MOST_CHARACTERS:,}")
    columns = []
    functions = set()
    for node in _expressions(_parse_tree(sql)):
        if node["class"] not in _ROW_EXPRESSIONS:
            raise InputError(
                f"question.where can read only its table's own row, so it takes no {node['class'].lower()}"
            )
        if node["class"] == "FUNCTION":
            name = node["function_name"]
            arguments = node.get("arguments") or node.get("children") or ()  # the key depends on DuckDB's version
            if len(arguments) < _FEWEST_ARGUMENTS.get(name, 1):
                raise impure_function(name)
            # A function from another schema is the user's own, whatever its name.
            is_built_in = node.get("schema", "") in ("", "main", "pg_catalog")
            functions.add(name if is_built_in else f"{node['schema']}.{name}")
        columns += node.get("column_names", [])[-1:]
    strings = tuple(text.replace("''", "'") for text in re.findall(r"'((?:[^']|'')*)'", sql))
    unknown = frozenset(functions - _pure_functions())
    return RowFilter(sql, tuple(dict.fromkeys(columns)), frozenset(functions), unknown, strings)


def impure_function(name: str) -> InputError:
    return InputError(
        f"question.where cannot call {name}: it must be a built-in function that depends on the row alone"
    )


@cache
def _pure_functions() -> set[str]:
    with connect_sandboxed() as connection:
        scalar = {name for (name,) in connection.execute(_SCALAR_FUNCTIONS).fetchall()}
    return scalar - _SESSION_FUNCTIONS | _PURE_MACROS


def _parse_tree(sql: str) -> dict[str, Any]:
    """Parse `select <sql>`, and return the one selected expression. The statement may have no other clause."""

    def parse(expression: str) -> dict[str, Any]:
        query = "select json_serialize_sql(?::varchar)"
        return json.loads(connection.execute(query, [f"select {expression}"]).fetchone()[0])

    def clauses(statement: dict[str, Any]) -> dict[str, Any]:
        node = statement["node"]
        return node | {
            "select_list": len(node.get("select_list", ())),
            "from_table": node.get("from_table", {}).get("type"),
        }

    with connect_sandboxed() as connection:
        parsed = parse(sql)
        simplest = parse("1")
    if parsed["error"]:
        raise InputError(f"question.where is not a valid SQL condition: {parsed['error_message']}")
    if list(map(clauses, parsed["statements"])) != list(map(clauses, simplest["statements"])):
        raise InputError("question.where must be one condition, such as status <> 'cancelled'")
    return parsed["statements"][0]["node"]["select_list"][0]


def _expressions(tree: Any) -> Iterator[dict[str, Any]]:
    """Yield every expression node of a parse tree."""
    if isinstance(tree, dict):
        if "class" in tree:
            yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for child in tree:
            yield from _expressions(child)
