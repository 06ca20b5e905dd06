"""The exceptions that graphops raises on purpose, and helpers that keep secrets out of their messages."""

import re
import traceback
from collections.abc import Iterable
from difflib import get_close_matches

HIDDEN = "***"
# These come from a mistake in the code, so another attempt would fail in the same way.
PROGRAMMING_ERRORS = (AssertionError, AttributeError, LookupError, NameError, TypeError, ZeroDivisionError)
_URI = re.compile(r"[A-Za-z][\w+.-]*://.*")
# Matches "user:password" before a URI's host, or a query parameter with its value.
_SECRET = re.compile(r"(?<=://)[^/@\s]*:[^/@\s]*(?=@)|(?<=[?&])(?P<key>[\w.-]+=)[^&\s'\"]+")
# People leave @ and / unescaped in a database's password, and @ in the user name.
_DATABASE_PASSWORD = re.compile(r"(?i)(postgres(?:ql)?(?:\+\w+)?://[^:/\s]*):.*@")
_KEYWORD_PASSWORD = re.compile(r"(?i)(?<![\w?&])((?:ssl)?password=|pwd=)(?:'(?:\\.|[^'])*'|\S+)")
_HARMLESS_KEYS = {"region=", "scheme=", "endpoint_override=", "location=", "project_id=", "user=", "enable_tls="}
_HARMLESS_KEYS |= {"host=", "port=", "dbname=", "sslmode="}


def redact(text: str) -> str:
    """Hide the passwords of URIs and connection strings, and every query value that is not known to be harmless."""

    def hide(found: re.Match[str]) -> str:
        return found[0] if found["key"] in _HARMLESS_KEYS else f"{found['key'] or ''}{HIDDEN}"

    text = _KEYWORD_PASSWORD.sub(rf"\1{HIDDEN}", text)
    return _URI.sub(lambda uri: _SECRET.sub(hide, uri[0]), _DATABASE_PASSWORD.sub(r"\1@", text))


class GraphopsError(Exception):
    """A failure whose message names its cause, so that no traceback is needed. Secrets in it are hidden.

    Examples:
        >>> str(InputError("cannot read postgresql://me:secret@db/shop"))
        'cannot read postgresql://me@db/shop'
    """

    def __init__(self, *details: object) -> None:
        super().__init__(*(redact(each) if isinstance(each, str) else each for each in details))


class InputError(GraphopsError, ValueError):
    """The job, an argument or a file is invalid, so trying again cannot help."""


class RunError(GraphopsError):
    """The run could not finish. Running it again resumes it."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the closest known word, or lists them all if none is close."""
    known = list(known)
    nearest = get_close_matches(word.lower(), known, n=1, cutoff=0.6)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(known)}."


def internal_error(error: Exception) -> RunError:
    """Return the error that ends a run after one of the `PROGRAMMING_ERRORS`. Its note holds the traceback."""
    cause = f"{type(error).__name__}: {error}".splitlines()[0]
    stopped = RunError(
        f"internal error of graphops, or of a plug-in: {cause}. Trying again will not help. "
        "Please report it, with the traceback that GRAPHOPS_TRACEBACK=1 prints"
    )
    stopped.add_note(redact("".join(traceback.format_exception(error))))  # Unlike a cause, a note survives pickling.
    return stopped


def overflow_error() -> InputError:
    return InputError(
        "the embedding's values are too large for its number type. "
        "Use `normalize: true`, fewer layers, an aggregator that averages, or smaller features or weights"
    )
