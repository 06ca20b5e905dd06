"""Checks that the SQL in a question is one expression, whose value depends on nothing but the columns of a row."""

import json
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

from graphops.errors import InputError
from graphops.io.databases.row_filter import RowFilter

WHERE = "question.where"
_CONDITIONS = (WHERE, "question.only")
_MOST_CHARACTERS = 10_000  # a judgement, which keeps the parse tree small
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
# The parser takes these for columns.
CLOCK_NAMES = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}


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
            f"this version of DuckDB does not know the time zone {zone}. "
            "Set graph.timezone to a name such as Asia/Kolkata"
        ) from None
    connection.execute("set lock_configuration = true")
    return connection


def _zone_name(zone: str) -> str:
    """Return DuckDB's name for an Arrow time zone, which may be an offset such as +09:00."""
    if whole_hours := re.fullmatch(r"([+-]\d\d):?00", zone):
        return f"Etc/GMT{-int(whole_hours[1]):+}"  # these names count westwards
    return f"GMT{zone}" if zone.startswith(("+", "-")) else zone


def parse_condition(sql: str, setting: str = WHERE) -> RowFilter:
    """Return the names that an expression uses. Refuse one that reads other rows, or gives another answer tomorrow."""
    functions = set()
    columns = []
    for node in _expressions(_parse_tree(sql, setting)):
        if node["class"] not in _ROW_EXPRESSIONS:
            raise InputError(
                f"{setting} can read only its table's own row, so it takes no {node['class'].lower()}"
                + ". A table that the row points to needs no subquery: write TABLE.COLUMN"
                * (node["class"] == "SUBQUERY" and setting != "question.outcome")
            )
        if node["class"] == "FUNCTION":
            name = node["function_name"]
            arguments = node.get("arguments") or node.get("children") or ()  # The key depends on DuckDB's version.
            if len(arguments) < _FEWEST_ARGUMENTS.get(name, 1):
                raise impure_function(name, setting)
            # A function from another schema is the user's own, whatever its name.
            is_built_in = node.get("schema", "") in ("", "main", "pg_catalog")
            functions.add(name if is_built_in else f"{node['schema']}.{name}")
        columns += node.get("column_names", [])[-1:]
    strings = tuple(text.replace("''", "'") for text in re.findall(r"'((?:[^']|'')*)'", sql))
    unknown = frozenset(functions - _pure_functions())
    return RowFilter(sql, tuple(dict.fromkeys(columns)), frozenset(functions), unknown, strings)


def column_references(sql: str, setting: str) -> list[tuple[str, str]]:
    """Return each column that an expression reads as its qualifier, which may be empty, and its name."""
    names = (node["column_names"] for node in _expressions(_parse_tree(sql, setting)) if "column_names" in node)
    return list(dict.fromkeys((".".join(parts[:-1]), parts[-1]) for parts in names))


def impure_function(name: str, setting: str = WHERE) -> InputError:
    return InputError(f"{setting} cannot call {name}: it must be a built-in function that depends on the row alone")


@cache
def _pure_functions() -> set[str]:
    with connect_sandboxed() as connection:
        scalar = {name for (name,) in connection.execute(_SCALAR_FUNCTIONS).fetchall()}
    return scalar - _SESSION_FUNCTIONS | _PURE_MACROS


@lru_cache(maxsize=64)
def _parse_tree(sql: str, setting: str) -> dict[str, Any]:
    """Parse `select <sql>`, and return the one selected expression. The statement may have no other clause."""
    if len(sql) > _MOST_CHARACTERS:
        raise InputError(f"{setting} has {len(sql):,} characters; the limit is {_MOST_CHARACTERS:,}")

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
    noun = "condition" if setting in _CONDITIONS else "expression"
    if parsed["error"] and parsed.get("error_type") == "parser":
        rest = sql.encode()[max(int(parsed.get("position", 0)) - len("select "), 0) :].decode(errors="ignore")
        place = f", at character {len(sql) - len(rest) + 1}" * ("position" in parsed)
        raise InputError(f"{setting} is not a valid SQL {noun}{place}: {parsed['error_message']}")
    if list(map(clauses, parsed.get("statements", ()))) != list(map(clauses, simplest["statements"])):
        example = "status <> 'cancelled'" if setting in _CONDITIONS else "lines.price * lines.quantity"
        raise InputError(f"{setting} must be one {noun}, such as {example}")
    tree = parsed["statements"][0]["node"]["select_list"][0]
    if alias := tree.get("alias"):
        raise InputError(
            f"{setting} is not a valid SQL {noun}: an operator is missing before {alias!r}. "
            "Put a name that has spaces in double quotes"
        )
    return tree


def _expressions(tree: Any) -> Iterator[dict[str, Any]]:
    """Yield every expression node of a parse tree."""
    if isinstance(tree, dict):
        if "class" in tree:
            yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for child in tree:
            yield from _expressions(child)
