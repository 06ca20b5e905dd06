"""The manifest of a saved model, `recipe.json`, which describes its arrays and its other files.

Format 1 has only the arrays of the embedding's fits. Format 2 adds the predictor and the nodes' records. Format 3 gives
timed questions a model of their own, and adds the text encoders. A key that a file lacks gets its default as the file
is read, so no other code needs to know which release wrote it.

A *recipe* is a saved model together with its job. *Timed questions* are examples that each have a cutoff time.
"""

from typing import Any, Literal, NotRequired, TypedDict, Unpack, cast

from graphops.errors import InputError
from graphops.io.location import Location
from graphops.runtime.checked import read_checked, write_checked

FORMAT = 3
MANIFEST = "recipe.json"


class SavedRows(TypedDict):
    """A table of records by node key, as `KeyedRows` reads it."""

    fields: Any  # the layout of one record
    parts: list[tuple[str, int]]  # each file's name, and its number of records


class PredictorManifest(TypedDict):
    """What the arrays of a predictor's models mean."""

    target: dict[str, Any] | None  # a `Target`, or None for lists
    folds: dict[str, Any]  # the `Folds`
    layout: NotRequired[dict[str, Any]]  # on a graph, the `FeatureLayout`
    reasons: NotRequired[int]  # on a graph, the number of reasons for each prediction
    named: NotRequired[list[str]]  # in earlier releases, only the keys of the groups that a reason may name
    importance: NotRequired[list[Any]]  # on a graph, the `Importance` of each group that a reason may name
    payoff: NotRequired[dict[str, float] | None]  # on a graph, the `Payoff` that sets the threshold


class Contents(TypedDict, total=False):
    """The keys that depend on what the run fitted."""

    name: str  # the name of the saved embedding
    width: int  # its number of columns
    similarity: str  # the similarity that its vectors are meant for
    direction: Literal["incoming", "outgoing", "undirected"]  # the edges over which its nodes aggregate
    log_degree: Any  # the scale of the degree feature
    features: dict[str, Any] | None  # the encoding of the node table's columns, if it reads any
    graph: dict[str, Any]  # the `graph` settings with which `apply` reads new rows
    text_ids: bool  # whether the nodes' ids are strings
    edge_types: Any  # how the types of its edges were grouped, if it has any
    reads_types: bool  # whether its embedding depends on those types
    rows: dict[str, SavedRows]
    tables: Any  # the `SavedTables`, if it was fitted on linked tables
    predictor: PredictorManifest | None
    neighbours: dict[str, Any] | None  # the settings of its searches, if it makes lists
    questions: dict[str, Any] | None  # the rest of a `QuestionModel`, if it answers timed questions


class Manifest(Contents):
    """A manifest as it is after loading, when it has every key that applies to its kind of model."""

    format: int
    checksum: str  # the checksum of the file of arrays
    arrays: list[str]  # the names of the arrays


_DEFAULTS = Contents(
    direction="incoming", features=None, rows={}, tables=None, predictor=None, neighbours=None, questions=None
)


def read_manifest(folder: Location) -> Manifest:
    """Read the manifest in a recipe's folder. Refuse one that is damaged, or that a later release wrote."""
    if (stored := read_checked(folder / MANIFEST)) is None:
        raise InputError(f"{folder / MANIFEST} is missing or damaged. Copy a recipe with the folder beside it")
    if stored["format"] > FORMAT:
        raise InputError(f"{folder} has format {stored['format']}, and this graphops reads up to {FORMAT}. Upgrade it")
    return cast(Manifest, _DEFAULTS | stored)


def write_manifest(folder: Location, checksum: str, arrays: list[str], **contents: Unpack[Contents]) -> Location:
    """Write a manifest in the current format to `folder`, and return the file."""
    write_checked(folder / MANIFEST, {"format": FORMAT, "checksum": checksum, "arrays": arrays} | _DEFAULTS | contents)
    return folder / MANIFEST
