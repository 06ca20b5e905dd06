"""Puts a window question into plain English."""

import re

from graphops.tasks.events import TargetRows
from graphops.tasks.question import Question, split_name
from graphops.tasks.windows import Duration

ADJECTIVES = {"sum": "total", "mean": "mean", "min": "lowest", "max": "highest"}
_IRREGULAR = {"people": "person", "children": "child", "staff": "staff member", "movies": "movie", "series": "series"}
_ENDINGS = (("ies", "y"), ("(ss|sh|ch|x)es", r"\1"), ("(?<![sui])s", ""))


def _nouns(table: str) -> tuple[str, str]:
    """Return what one row of a table is called, and what several are."""
    if table.casefold() in _IRREGULAR:
        return _IRREGULAR[table.casefold()], table
    for ending, replacement in _ENDINGS:
        if re.search(f"{ending}$", table, re.IGNORECASE):
            return re.sub(f"{ending}$", replacement, table, flags=re.IGNORECASE), table
    return table, f"{table} rows"


def singular(table: str) -> str:
    """Return what one row of a table is called."""
    return _nouns(table)[0]


def _entity_nouns(rows: TargetRows) -> tuple[str, str]:
    if not rows.entity_columns:
        return _nouns(rows.of)
    if len(rows.entity_columns) == 1:
        column = rows.entity_columns[0]
        thing = re.fullmatch(r"(.+[^sxy_ ])(?:[_ ](?i:id)|I[dD])", column)
        return (thing[1], f"{thing[1]}s") if thing else (column, f"values of {column}")
    return rows.of.replace("combinations", "combination", 1), rows.of


def _length(duration: Duration) -> str:
    """Return "30 days", or "month" for one month, to follow the word "the"."""
    return str(duration).removeprefix("1 ")


def describe_question(question: Question, target: TargetRows, at: str, *, active_ignores_where: bool) -> str:
    """Return a question as a sentence, with one more for each key that narrows it.

    `at` is the cutoff, in words. `active_ignores_where` is false only for the saved models of earlier releases.
    """
    entity, entities = _entity_nouns(target)
    row, rows = _nouns(target.table)
    sentences = []
    if age := question.row_age:
        sentences.append(f"Each {entity} is asked about {age if age.length.count else 'when'} it first appears.")
    start = f"from {'then' if age else at}"
    if question.gap.count:
        start = f"starting {question.gap} {'later' if age else f'after {at}'}"
    window = f"in the {_length(question.length)} {start}"
    sentences.append(f"{_main_clause(question, target.table, entity, entities, window)}?")
    if question.where:
        sentences.append(f"Only {rows} where {question.where} count.")
    if question.via:
        sentences.append(f"Each {row} belongs to its {question.via}.")
    if question.when:
        sentences.append(f"Each {row} counts at its {question.when}.")
    limits = [f"where {question.only}"] if question.only else []
    if question.active:
        limits.append(f"with {rows} in the last {_length(Duration.parse(question.active, 'active'))}")
    if limits:
        sentences.append(f"Only {entities} {' and '.join(limits)} are asked about.")
    if question.active and question.where and active_ignores_where:
        sentences.append(f"Any {row} counts for that, whether or not it meets the condition on {rows}.")
    return " ".join(sentences)


def _main_clause(question: Question, target: str, entity: str, entities: str, window: str) -> str:
    kind = question.kind
    row, rows = _nouns(target)
    column = (split_name(question.target, [target]) or (None, None))[1]
    value = column if column and re.fullmatch(r"[\w ]+", column) else f"({question.target})"
    limit = None if question.above is None else f"{question.above:,.15g}"
    if kind in ("any", "none"):
        return f"Which {entities} will have {'any' if kind == 'any' else 'no'} {rows} {window}"
    if kind == "list":
        return f"Which {'new ' * question.new}values of {value} will the {rows} of each {entity} have {window}"
    if kind in ("count", "distinct"):
        things = rows if kind == "count" else f"different values of {value}"
        among = f" among {'their' if limit else 'its'} {rows}" * (kind == "distinct")
        if limit:
            return f"Which {entities} will have more than {limit} {things}{among} {window}"
        return f"How many {things} will each {entity} have{among} {window}"
    quantity = f"the {value}" if kind == "next" else f"the {ADJECTIVES[kind]} {value}"
    source = f"next {row}" if kind == "next" else rows
    if limit:
        return f"For which {entities} will {quantity} of their {source} {window} be above {limit}"
    return f"What will be {quantity} of the {source} of each {entity} {window}"
