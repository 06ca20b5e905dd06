"""Small JSON files that carry their own checksum."""

import json
from typing import Any, TypeVar

from graphops.hashing import digest
from graphops.io.location import Location

T = TypeVar("T")


def write_checked(location: Location, content: T) -> T:
    """Write JSON with a checksum, and return the content as a later read gives it: tuples become lists, say."""
    content = json.loads(json.dumps(content, allow_nan=False))
    location.write(json.dumps({"content": content, "checksum": digest(content)}).encode())
    return content


def read_checked(location: Location) -> Any:
    """Return the content of a file from `write_checked`, or None if the file is missing or damaged."""
    try:
        stored = json.loads(location.read() or b"")
        return stored["content"] if stored["checksum"] == digest(stored["content"]) else None
    except (ValueError, KeyError, TypeError):
        return None
