"""The errors that graphops raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class GraphopsError(Exception):
    """A failure whose message names its cause, so that no traceback is needed."""


class InputError(GraphopsError, ValueError):
    """A bad job, argument or file. Trying again cannot help."""


class RunError(GraphopsError):
    """The run could not finish. Running it again resumes it."""


class CorruptUnit(GraphopsError):
    """A unit's stored data no longer matches its receipt, so the unit must be redone."""

    def __init__(self, receipt: str) -> None:
        super().__init__(receipt)
        self.receipt = receipt

    def __str__(self) -> str:
        return f"the data behind {self.receipt} is missing or damaged"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or lists them all."""
    known = list(known)
    nearest = get_close_matches(word.lower(), known, n=1, cutoff=0.6)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(known)}."


def overflow_error() -> InputError:
    return InputError(
        "the embedding's values are too large for its number type. "
        "Use `normalize: true`, fewer layers, an aggregator that averages, or smaller features or weights"
    )
