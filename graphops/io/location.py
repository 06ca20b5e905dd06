"""Paths on a local disk or in an object store, through pyarrow's file systems."""

import contextlib
import os
import posixpath
import re
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, wraps
from typing import ParamSpec, TypeVar

import pyarrow as pa
from pyarrow import fs

from graphops.errors import HIDDEN, InputError, redact

_URI = re.compile(r"(?P<root>[A-Za-z][A-Za-z0-9+.-]+://[^/?]*)(?P<path>.*?)(?P<query>\?[^/?]*=[^?]*)?$", re.DOTALL)
_LOCAL = fs.LocalFileSystem()
_PLACEHOLDER = "placeholder"
_PAUSES_SECONDS = (0.2, 1.0, 3.0)  # before each retry of a failed request

P = ParamSpec("P")
T = TypeVar("T")


def is_remote_failure(error: Exception) -> bool:
    """Return whether a request to an object store failed.

    Arrow raises OSError for damaged data too, so only the message tells the two apart.
    """
    return isinstance(error, OSError) and re.search("AWS Error|curl|google::|Azure", str(error)) is not None


def retrying(function: Callable[P, T]) -> Callable[P, T]:
    """Retry a function when a request to an object store fails.

    This is for the driver's requests. The scheduler retries a worker's unit as a whole.
    """

    @wraps(function)
    def attempt(*arguments: P.args, **keywords: P.kwargs) -> T:
        for pause in _PAUSES_SECONDS:
            try:
                return function(*arguments, **keywords)
            except OSError as error:
                if not is_remote_failure(error) or "ACCESS_DENIED" in str(error):
                    raise
            time.sleep(pause)
        return function(*arguments, **keywords)

    return attempt


@lru_cache(maxsize=32)
def _connect(uri: str, endpoint: str | None) -> tuple[fs.FileSystem, str]:
    """Return the file system for a URI, and the path in it.

    `endpoint` is only part of the cache key: a client keeps the endpoint that it started with.
    """
    try:
        system, path = fs.FileSystem.from_uri(uri)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        if re.search("Unrecognized filesystem|Cannot parse URI", str(error)):
            # This may be the address of a database, with a password in any place. Arrow's message quotes all of it.
            raise InputError(
                f"cannot open the {uri.partition(':')[0]}:// address: it is malformed, or not of a kind that graphops "
                "reads. Give a path, an s3://, gs:// or abfs:// URI, or for a database a postgresql:// URL"
            ) from None
        raise InputError(f"cannot open {uri}: {error}") from None
    if system.type_name == "s3":  # by default, writes queue in memory without limit while the store is slow
        rebuild, (options,) = system.__reduce__()
        system = rebuild(options | {"background_writes": False})
    return system, path


def is_uri(text: str) -> bool:
    """Return whether the text starts with a scheme such as `s3://`."""
    return _URI.match(text) is not None


@dataclass(frozen=True, order=True, repr=False)
class Location:
    """A file or folder, on a disk or in an object store.

    Examples:
        >>> (Location.of("s3://bucket/graph") / "edges").uri
        's3://bucket/graph/edges'
    """

    root: str  # "s3://bucket", or "" for a local path
    path: str
    query: str = ""

    @staticmethod
    def of(text: str | os.PathLike[str]) -> "Location":
        """Parse a path or a URI. A relative path starts at the working folder."""
        text = os.fspath(text)
        if not text or "\0" in text:
            raise InputError(f"{text!r} is not a path")
        if not (uri := _URI.match(text)):
            return Location("", os.path.abspath(os.path.expanduser(text)))
        if uri["root"] == "file://":
            return Location.of(_connect(text, None)[1])
        if re.search(r"://[^@]*:[^@]*@", uri["root"]):
            raise InputError("a URI holds a password, which the results would record; put it in the environment")
        if f"={HIDDEN}" in (uri["query"] or ""):
            raise InputError(f"the secret of {text} was not stored; give the path again")
        return Location(re.sub("^s3[an]:", "s3:", uri["root"]), uri["path"].rstrip("/"), uri["query"] or "")

    def __str__(self) -> str:
        """Return the URI with its secrets hidden, so that it is safe to show and to store."""
        return redact(self.uri)

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    @property
    def uri(self) -> str:
        return self.root + self.path + self.query

    def __truediv__(self, name: str) -> "Location":
        return Location(self.root, f"{self.path.rstrip('/')}/{name}", self.query)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return Location(self.root, posixpath.dirname(self.path).rstrip("/") or ("" if self.root else "/"), self.query)

    @property
    def is_local(self) -> bool:
        return not self.root

    def resolve(self) -> tuple[fs.FileSystem, str]:
        """Return Arrow's file system for this location, and the path in it."""
        if self.is_local:
            return _LOCAL, self.path
        endpoint = os.environ.get("AWS_ENDPOINT_URL")
        if self.root.startswith("abfs"):  # only Arrow knows whether the container is in the root or starts the path
            system, base = _connect(f"{self.root}/{_PLACEHOLDER}{self.query}", endpoint)
            return system, (base.removesuffix(_PLACEHOLDER) + self.path.lstrip("/")).rstrip("/")
        system, base = _connect(f"{self.root}/{self.query}", endpoint)
        return system, base.rstrip("/") + self.path

    @retrying
    def info(self) -> fs.FileInfo:
        system, path = self.resolve()
        return system.get_file_info(path)

    def exists(self) -> bool:
        return self.info().type != fs.FileType.NotFound

    @retrying
    def files(self, *, recursive: bool = True) -> dict[str, fs.FileInfo]:
        """List the files in this folder by their relative names, sorted."""
        system, path = self.resolve()
        found = system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=recursive))
        return dict(sorted((info.path[len(path) :].lstrip("/"), info) for info in found if info.is_file))

    def open(self) -> pa.NativeFile:
        system, path = self.resolve()
        return system.open_input_file(path)

    def create(self) -> pa.NativeFile:
        """Open the file for writing. A failure may leave a part of it behind, which `write` never does."""
        system, path = self.resolve()
        self._make_parent()
        return system.open_output_stream(path, compression=None)

    @retrying
    def read(self) -> bytes | None:
        """Return the file's content, or None if it does not exist."""
        try:
            with self.open() as source:
                return source.read()
        except OSError as error:
            if isinstance(error, FileNotFoundError | NotADirectoryError) or not self.exists():
                return None
            raise

    @retrying
    def write(self, data: bytes) -> None:
        """Write a small file atomically: by one upload to an object store, and elsewhere by renaming."""
        is_object_store = self.root.startswith(("s3:", "gs:", "gcs:", "abfs"))
        target = self if is_object_store else self.parent / f".{self.name}.{uuid.uuid4().hex}.tmp"
        try:
            with target.create() as sink:
                sink.write(data)
            if not is_object_store:
                target.move(self)
        except OSError:
            if not is_object_store:
                target.delete()
            raise

    def move(self, target: "Location") -> None:
        system, path = self.resolve()
        target._make_parent()
        # On S3 and GCS, Arrow moves by a copy and a delete. Retrying both after the delete would find nothing to copy.
        if system.type_name not in ("s3", "gcs"):
            with contextlib.suppress(NotImplementedError):  # Azure without a hierarchical namespace
                retrying(system.move)(path, target.resolve()[1])
                return
        retrying(system.copy_file)(path, target.resolve()[1])
        self.delete()

    @retrying
    def delete(self) -> None:
        system, path = self.resolve()
        with self._unless_missing():
            system.delete_file(path)

    @retrying
    def delete_tree(self) -> None:
        system, path = self.resolve()
        with self._unless_missing():
            system.delete_dir(path)

    @contextlib.contextmanager
    def _unless_missing(self) -> Iterator[None]:
        """Ignore an error that only means that the path is missing. Each store raises a different one."""
        try:
            yield
        except OSError as error:
            if not isinstance(error, FileNotFoundError) and self.exists():
                raise

    def _make_parent(self) -> None:
        system, path = self.parent.resolve()
        if system.type_name not in ("s3", "gcs", "abfs"):
            system.create_dir(path)


# A scratch folder that keeps intermediate results in this process's memory. A run that uses it cannot be resumed.
IN_MEMORY = Location("memory:", "")
