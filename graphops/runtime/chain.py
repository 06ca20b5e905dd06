"""The chain of a run: the last full run's saved model, and the rows that each update since then has changed.

An update's folder `recipe` holds only its own rows, as one *layer*, and a manifest that names the earlier links of its
chain. A lookup asks the latest layer first, and the full run last.
"""

import io
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np
import xxhash

from graphops.errors import InputError
from graphops.hashing import digest
from graphops.io.location import Location
from graphops.runtime.checked import read_checked, write_checked
from graphops.runtime.keyed_rows import Fields, KeyedRows, LayeredRows, RowPart
from graphops.runtime.manifest import MANIFEST
from graphops.runtime.recipe import RECIPE_FOLDER, FittedModel

FORMAT = 1
UPDATE_MANIFEST = "update.json"
_COPIED_LAYERS = "updates"  # the folder in which a copy of a chain keeps its layers


class BrokenChain(InputError):
    """A run that an update builds on is missing, or has been replaced by another."""


class StoredFile(TypedDict):
    """One file of a layer."""

    name: str
    checksum: str
    rows: int


class LayerContent(TypedDict):
    """The files of a layer."""

    fields: dict[str, Fields]  # the fields of each table of rows
    tables: dict[str, list[StoredFile]]
    fences: StoredFile  # the tables' sparse indexes of keys
    ids: list[StoredFile]  # Parquet files with the key, the id and any segments of each changed node


class ChainLink(TypedDict):
    """Where an earlier run's folder `recipe` is, and what it held."""

    relative: str | None  # the path from the manifest's folder, so that runs can be moved together
    absolute: str
    checksum: str


@dataclass(frozen=True)
class ChainLayer:
    """The rows that one update changed."""

    folder: Location
    content: LayerContent = field(repr=False)

    @property
    def identity(self) -> str:
        return digest(self.content)

    def with_lasting_names(self) -> tuple[LayerContent, dict[str, Location]]:
        """Return the content of a staged layer with the names to publish its files under, and those files by name."""
        files = {}

        def renamed(file: StoredFile, name: str) -> StoredFile:
            files[name] = self.folder / file["name"]
            return file | {"name": name}

        content = LayerContent(
            fields=self.content["fields"],
            tables={
                table: [renamed(part, f"{table}-{number:05}.rows") for number, part in enumerate(parts)]
                for table, parts in self.content["tables"].items()
            },
            fences=renamed(self.content["fences"], "fences.npz"),
            ids=[renamed(part, f"ids-{number:05}.pq") for number, part in enumerate(self.content["ids"])],
        )
        return content, files

    def rows(self, table: str) -> KeyedRows:
        """Open one of the layer's tables of records by key."""
        location = self.folder / self.content["fences"]["name"]
        data = location.read() or b""
        if xxhash.xxh3_64_hexdigest(data) != self.content["fences"]["checksum"]:
            raise InputError(f"{location} is missing or damaged. Copy the whole folder again")
        with np.load(io.BytesIO(data), allow_pickle=False) as fences:
            parts = [RowPart(self.folder / part["name"], part["rows"]) for part in self.content["tables"][table]]
            return KeyedRows(self.content["fields"][table], parts, fences[table])


@dataclass(frozen=True)
class ModelChain:
    """The current state of a saved model. After a full run, it has no layers."""

    base: FittedModel
    layers: tuple[ChainLayer, ...] = ()  # the earliest first

    @staticmethod
    def open(run: Location) -> "ModelChain":
        """Open the saved model in a run's output folder, and raise `BrokenChain` if a link is missing."""
        folder = run / RECIPE_FOLDER
        if (manifest := _read_manifest(folder)) is None:
            return ModelChain(FittedModel.open(folder))
        links, content = manifest
        layers = [_open_layer(link, folder) for link in links[1:]]
        return ModelChain(open_base(run), (*layers, *([ChainLayer(folder, content)] if content else [])))

    @property
    def identity(self) -> str:
        """A hash of all that the chain holds."""
        return digest(self.base.checksum, [layer.identity for layer in self.layers])

    @property
    def runs(self) -> list[Location]:
        """The output folders of the full run, and of each update that changed anything."""
        return [self.base.folder.parent, *(layer.folder.parent for layer in self.layers)]

    def rows(self, table: str) -> LayeredRows | None:
        """Open the current rows of one of the model's tables, or return None if the model lacks it."""
        base = self.base.rows(table)
        return LayeredRows([base, *self.changed_rows(table).stores]) if base else None

    def changed_rows(self, table: str) -> LayeredRows:
        """Open only the rows that the updates have written."""
        return LayeredRows([layer.rows(table) for layer in self.layers if table in layer.content["tables"]])

    def write_manifest(self, file: Location, folder: Location, content: LayerContent | None) -> None:
        """Write the manifest of an update that extends this chain by `content`, and will be published in `folder`."""
        earlier = [(self.base.folder, self.base.checksum), *((layer.folder, layer.identity) for layer in self.layers)]
        links = [
            ChainLink(relative=_relative_path(place, folder), absolute=str(place), checksum=checksum)
            for place, checksum in earlier
        ]
        write_checked(file, {"format": FORMAT, "links": links, "content": content})

    def copy_to(self, folder: Location) -> None:
        """Copy all links into one folder `recipe`, which then depends on no other."""
        _copy_files(self.base.folder, folder)
        copies = [ChainLayer(folder / f"{_COPIED_LAYERS}/{i}", layer.content) for i, layer in enumerate(self.layers)]
        for layer, copy in zip(self.layers, copies, strict=True):
            _copy_files(layer.folder, copy.folder)
        if copies:
            ModelChain(FittedModel.open(folder), tuple(copies)).write_manifest(folder / UPDATE_MANIFEST, folder, None)


def open_base(run: Location) -> FittedModel:
    """Open the saved model of the full run at the start of a run's chain, which needs no other link."""
    folder = run / RECIPE_FOLDER
    if (manifest := _read_manifest(folder)) is None:
        return FittedModel.open(folder)
    links, _ = manifest
    link = links[0]
    for place in _places(link, folder):
        if (place / MANIFEST).exists() and (base := FittedModel.open(place)).checksum == link["checksum"]:
            return base
    raise _broken(link, folder)


def _open_layer(link: ChainLink, folder: Location) -> ChainLayer:
    for place in _places(link, folder):
        _, content = _read_manifest(place) or (None, None)
        if content and (layer := ChainLayer(place, content)).identity == link["checksum"]:
            return layer
    raise _broken(link, folder)


def _read_manifest(folder: Location) -> tuple[Sequence[ChainLink], LayerContent | None] | None:
    """Return an update's links and its own layer, if it changed anything. Return None for any other folder."""
    manifest: Mapping | None = read_checked(folder / UPDATE_MANIFEST)
    if manifest is None:
        if (folder / UPDATE_MANIFEST).exists():
            raise BrokenChain(f"{folder / UPDATE_MANIFEST} is damaged. Copy the whole folder again")
        return None
    if manifest["format"] > FORMAT:
        raise InputError(
            f"{folder} has format {manifest['format']}, and this graphops reads up to {FORMAT}. Upgrade it"
        )
    return manifest["links"], manifest["content"]


def _relative_path(place: Location, folder: Location) -> str | None:
    return posixpath.relpath(place.path, folder.path) if place.root == folder.root else None


def _places(link: ChainLink, folder: Location) -> list[Location]:
    """Return where a link may be: in the same place relative to `folder`, or else where it was at first."""
    if link["relative"] is None:
        return [Location.of(link["absolute"])]
    beside = Location(folder.root, posixpath.normpath((folder / link["relative"]).path), folder.query)
    return [beside] if str(beside) == link["absolute"] else [beside, Location.of(link["absolute"])]


def _broken(link: ChainLink, folder: Location) -> BrokenChain:
    missing = _places(link, folder)[0].parent
    return BrokenChain(f"the update {folder.parent} builds on the run {missing}, which is missing or has been replaced")


def _copy_files(source: Location, target: Location) -> None:
    for name in source.files(recursive=False):
        with (source / name).open() as stream, (target / name).create() as sink:
            sink.upload(stream)
