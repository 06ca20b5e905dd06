"""Numbers the rows of a table without a key across its files, in the order of their names."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import accumulate

from graphops.io.settings import ROW_NUMBER
from graphops.io.tables import Span, TableFile, read_span

_BATCH_ROWS = 1 << 20
_THREADS = 16  # as for reading the files' footers


def numbered_in_turn(files: Sequence[TableFile]) -> list[TableFile]:
    """Return the files, each with the number of its first row. A file that is added last changes no earlier number."""
    with ThreadPoolExecutor(_THREADS) as pool:
        firsts = accumulate(pool.map(_count_rows, files[:-1]), initial=0)
        return [replace(file, first_number=first) for file, first in zip(files, firsts, strict=True)]


def _count_rows(file: TableFile) -> int:
    """Return the rows that a footer states, or count those of a text file, whose size may be only an estimate."""
    if file.dialect is None:
        return sum(file.row_groups)
    return sum(len(batch.table) for batch in read_span(Span(file), [ROW_NUMBER], (), _BATCH_ROWS, Counter()))
