"""An input of the node table's features, standardised and reduced to a bounded width."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from graphops.embedding.inputs.degree import standard_log_degrees
from graphops.embedding.inputs.scaling import TREATMENTS, Scaling, apply_scaling, fit_scaling
from graphops.embedding.passes import RowPass
from graphops.embedding.source import Input, Stored
from graphops.graph import GraphSize
from graphops.io.features import Numeric
from graphops.io.location import Location
from graphops.matrix.arrays import on_host
from graphops.matrix.axes import principal_axes
from graphops.matrix.sparse import add_sparse_rows, dense_on
from graphops.partition.stored import StoredGraph
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.units import Plan, Receipt, Unit, refs, run_unit, run_units, units_for
from graphops.runtime.workspace import Workspace
from graphops.sampling.base import Calibration
from graphops.sampling.plan import Context
from graphops.settings import MAX_WIDTH, require_range

_FITTED_VALUES = 1 << 24  # about the most values in the sample that the scaling is fitted on; a judgement
_FITTED_TEXT_VALUES = 1 << 23  # the same with text columns, lowered so that the longest cells fit a budget of 1 GiB
_DENSE_DEVICE_VALUES = 1 << 27  # the most values of a sparse sample that are made dense on a GPU: 512 MiB; a judgement


@dataclass(frozen=True)
class ScaledFeatures(Input):
    """The node features, each column scaled by its own statistics, followed by the log degree.

    If that would exceed `dim` columns, the features are replaced by their principal components.
    """

    name = "scaled"
    uses_features = True
    dim: int = 256
    feature_width: int = 0

    def __post_init__(self) -> None:
        require_range("dim", 0 if isinstance(self.dim, str) else self.dim, 2, MAX_WIDTH)

    @property
    def width(self) -> int:
        return min(self.dim, self.feature_width + 1)

    def on(self, size: GraphSize) -> Self:
        return replace(self, feature_width=size.feature_width)

    def prepare(self, context: Context) -> Plan[Stored]:
        graph = context.graph
        folder = context.workspace.folder("scale", context.graph, self)
        # A recipe (a saved model) brings its own scaling.
        if self in context.fits:
            fitted = Receipt(["as the recipe has it"] * len(graph.encoding.columns), context.fits[self])
        else:
            fitted = yield from self._fit_on_sample(context, folder)
        open_rows = partial(_open_scaled, graph, fitted.ref)
        read_width = 2 * graph.encoding.stored_width
        stored = yield from RowPass(context, open_rows, self.width, read_width).stored_in(folder)
        return replace(stored, fitted=fitted.ref, treatments=tuple(fitted.info))

    def _fit_on_sample(self, context: Context, folder: Location) -> Plan[Receipt[list[str]]]:
        graph = context.graph
        stored_width = context.graph.encoding.stored_width
        has_text = any(column.kind == "text" for column in graph.encoding.columns)
        values = _FITTED_TEXT_VALUES if has_text else _FITTED_VALUES
        rows = min(context.samples.size(Calibration.name), max(values // stored_width, 4 * self.width))
        gather = (partial(_gather, context=context, count=rows, shard=shard) for shard in range(graph.shards))
        gathered = yield from run_units(
            units_for(folder, "sample", gather, disk=8 * rows * stored_width // graph.shards)
        )
        fit = partial(self._fit, graph=graph, parts=refs(gathered), workspace=context.workspace)
        holds = 40 * rows * stored_width + 40 * self.feature_width * self.width
        unit = Unit(folder / "fit.json", fit, on_actor=True, holds=holds, expected=list[str]())
        return (yield from run_unit(unit))

    def _fit(
        self, writer: BundleWriter, graph: StoredGraph, parts: Sequence[BundleRef], workspace: Workspace
    ) -> list[str]:
        """Fit and store the scaling and any PCA.

        Return a description of what is done to each of the table's columns.
        """
        from scipy import sparse

        pieces = []
        for arrays in (Bundle(ref).arrays("rows/") for ref in parts):
            shape = len(arrays["indptr"]) - 1, self.feature_width
            pieces.append(sparse.csr_array((arrays["data"], arrays["indices"], arrays["indptr"]), shape=shape))
        rows = sparse.vstack(pieces, format="csr")
        fitted = fit_scaling(rows)
        scaled = apply_scaling(rows, fitted)
        fitted["mean"] = scaled.mean(axis=0, dtype=np.float64).astype(np.float32)
        table_note = "; sparse columns are weighted by TF-IDF" if fitted["length"].any() else ""
        if self.feature_width >= self.width:
            values = scaled.shape[0] * scaled.shape[1]
            # PCA runs on a dense copy if over a quarter of the values are non-zero, or if the copy fits on a GPU.
            if 4 * scaled.nnz > values or (workspace.device != "cpu" and values <= _DENSE_DEVICE_VALUES):
                scaled = dense_on(workspace.device, scaled)
            fitted["axes"] = on_host(principal_axes(scaled, self.width - 1, workspace.seed))
            table_note += f"; the table is reduced to {self.width - 1} principal components"
        for name, values in fitted.items():
            writer.add(name, values)
        source_columns = graph.encoding.owners()
        treatments = []
        for position in range(len(graph.encoding.columns)):
            counts = Counter(TREATMENTS[kind] for kind in fitted["kinds"][source_columns == position])
            listed = (words if len(counts) == 1 else f"{count:,} {words}" for words, count in counts.most_common())
            treatments.append((", ".join(listed) or "left out, as no two nodes share a value") + table_note)
        return treatments


def _gather(writer: BundleWriter, context: Context, count: int, shard: int) -> None:
    """Store the features of those of the first `count` calibration nodes that lie in one shard."""
    from scipy.sparse import csr_array

    graph = context.graph
    rows = np.sort(context.samples.rows(Calibration.name)[:count])
    assert graph.features
    shard_rows = rows[slice(*np.searchsorted(rows, graph.starts[shard : shard + 2]))]
    add_sparse_rows(writer, "rows", csr_array(graph.features.open().rows(shard_rows)))


def scaled_rows(features: Numeric, fitted: Scaling, degrees: np.ndarray, scale: tuple[float, float]) -> np.ndarray:
    """Apply a fitted scaling, centring and any PCA to rows of features, and append the standardised log degree."""
    scaled = apply_scaling(features, fitted)
    if "axes" in fitted:
        values = scaled @ fitted["axes"] - fitted["mean"] @ fitted["axes"]
    else:
        values = (scaled if isinstance(scaled, np.ndarray) else scaled.toarray()) - fitted["mean"]
    return np.hstack([values, standard_log_degrees(scale, degrees)])


def _open_scaled(graph: StoredGraph, ref: BundleRef) -> Callable[[slice], np.ndarray]:
    assert graph.features
    features = graph.features.open()
    fitted = Bundle(ref).arrays()
    adjacency = graph.adjacency()

    def make(rows: slice) -> np.ndarray:
        shard = adjacency[int(np.searchsorted(graph.starts, rows.start, "right")) - 1]
        degrees = np.diff(shard.indptr[rows.start - shard.start : rows.stop - shard.start + 1])
        return scaled_rows(features.rows(rows), fitted, degrees, graph.log_degree_scale)

    return make
