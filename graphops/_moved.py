"""Import paths of earlier releases. A name that has moved is found at its new home, on first use."""

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

# For each old module, where its names are now: `module` offers all of its own, and `module:a,b` just those.
MOVED = {
    "embedding.aggregators": ["propagate.operator:Operator", "embedding.operators:operator_for"],
    "embedding.compiled": ["propagate.kernels.llvm"],
    "embedding.features": ["embedding.inputs.norf", "matrix.norf"],
    "embedding.kernels": ["propagate.kernels", "matrix.devices:allocate,require_device,to_tensor"],
    "embedding.mixing": ["embedding.neural.layer"],
    "embedding.readout": ["matrix.rows", "embedding.readouts"],
    "embedding.sparsify": ["partition.views"],
    "embedding.widths": ["propagate.slabs"],
    "io.location": ["store.location"],
    "io.matrix": ["matrix.tiled"],
    "io.store": ["store.bundle", "store.checked", "run.units", "run.workspace"],
    "metrics.communities": ["scoring.communities"],
    "metrics.edges": ["scoring.edges"],
    "metrics.estimate": ["scoring.estimate"],
    "metrics.loss": ["nn.loss"],
    "metrics.probe": ["scoring.probe"],
    "metrics.recoverability": ["api:recoverability", "scoring.estimator:score_batch,shuffles_for"],
    "metrics.sampling": ["sampling.draws", "sampling.labelled", "sampling.pairs"],
    "metrics.solvers": ["scoring.solvers"],
    "metrics.targets": ["scoring.targets", "graph:count_columns"],
    "nn.model": ["embedding.neural.model"],
    "nn.neighbourhoods": ["embedding.neural.neighbourhoods"],
    "nn.training": ["embedding.neural.trainer"],
    "partition.profile": ["partition.tally:describe_account"],
    "spec": [
        "embedding.candidate:Candidate",
        "metrics.classification:Classification",
        "metrics.communities:Communities",
        "metrics.link_prediction:LinkPrediction",
        "metrics.reconstruction:Reconstruction",
        "metrics.recoverability:Recoverability",
    ],
    "embedding.axes": ["matrix.axes"],
    "embedding.carry": ["embedding.model"],
    "embedding.decorrelate": ["embedding.subspace"],
    "embedding.devices": ["matrix.devices"],
    "embedding.fill": ["propagate.fill"],
    "embedding.inputs.base": ["embedding.source"],
    "embedding.inputs.norf": ["matrix.norf"],
    "embedding.kernels.bags": ["propagate.kernels.bags"],
    "embedding.kernels.cpu": ["propagate.kernels.cpu"],
    "embedding.kernels.gpu": ["propagate.kernels.gpu"],
    "embedding.kernels.llvm": ["propagate.kernels.llvm"],
    "embedding.layer": ["embedding.neural.layer"],
    "embedding.locality": ["propagate.locality"],
    "embedding.operator": ["propagate.operator", "embedding.operators:operator_for"],
    "embedding.plan": ["embedding.evaluate"],
    "embedding.products": ["matrix.arrays"],
    "embedding.propagate": ["propagate.layers"],
    "embedding.readouts.base": ["embedding.expression:Fitted,Readout"],
    "embedding.recipe": ["embedding.expression"],
    "embedding.scaling": ["embedding.inputs.scaling"],
    "embedding.search": ["scoring.search"],
    "embedding.sharded_layer": ["embedding.neural.sharded_layer"],
    "embedding.slabs": ["propagate.slabs"],
    "embedding.training": [],
    "embedding.training.model": ["embedding.neural.model"],
    "embedding.training.neighbourhoods": ["embedding.neural.neighbourhoods"],
    "embedding.training.plan": ["embedding.neural.training"],
    "embedding.training.trainer": ["embedding.neural.trainer"],
    "io.doubts": ["io.warnings"],
    "outputs.portrait": ["outputs.summary"],
    "partition.doubts": ["partition.warnings"],
    "rows": ["matrix.rows"],
    "store.exchange": ["run.exchange"],
    "store.kept": ["store.model"],
    "store.matrix": ["matrix.tiled"],
    "store.remembered": ["run.remembered"],
    "store.sparse": ["matrix.sparse"],
    "store.units": ["run.units"],
    "store.workspace": ["run.workspace"],
}


class _Forwarding(Loader):
    """Loads the module if it still exists, and adds what has left it."""

    def __init__(self, loader: Loader | None, homes: Sequence[str]) -> None:
        self._loader = loader
        self._homes = homes

    def exec_module(self, module: ModuleType) -> None:
        def find(name: str) -> Any:
            for home, _, names in (home.partition(":") for home in self._homes):
                offered = name in names.split(",") if names else not name.startswith("__")
                if offered and name in vars(import_module(home)):
                    return getattr(import_module(home), name)
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

        if self._loader and module.__spec__:
            module.__loader__ = module.__spec__.loader = self._loader
            self._loader.exec_module(module)
        vars(module)["__getattr__"] = find


class _Finder(MetaPathFinder):
    def __init__(self, moved: Mapping[str, Sequence[str]]) -> None:
        self._moved = moved

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._moved:
            return None
        is_package = any(other.startswith(f"{name}.") for other in self._moved)
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None, is_package=is_package)
        spec.loader = _Forwarding(spec.loader, self._moved[name])
        return spec


def keep_old_paths(package: str, moved: Mapping[str, Sequence[str]]) -> None:
    """Paths in `moved` are relative to `package`, unless they start with `graphops`."""

    def absolute(path: str) -> str:
        return path if path.startswith("graphops") else f"{package}.{path}"

    sys.meta_path.insert(0, _Finder({absolute(old): [*map(absolute, homes)] for old, homes in moved.items()}))
