"""The jobs whose results are on record. Their paths are relative to the record's folder."""

GRAPH = {"edges": "graph/edges.parquet", "nodes": "graph/nodes.parquet"}
INLINE = {"executor": "inline"}

_AGGREGATORS = {name: {"weights": name} for name in ("sqrt", "mean", "max", "attention")} | {
    name: {"aggregator": name} for name in ("sage", "gcn", "sgc", "graphconv", "gin", "gat", "gatv2", "fastrp")
}
_TRAINING = {"steps": 3, "learning_rate": 0.01}
_KINDS = {
    **_AGGREGATORS,
    **{f"{name} mlp": settings | {"mlp": True, "hidden": 6} for name, settings in _AGGREGATORS.items()},
    **{f"{name} trained": _AGGREGATORS[name] | {"train": _TRAINING} for name in ("sqrt", "sage", "gcn", "gatv2")},
    "supervised": {"train": _TRAINING | {"objective": "supervised"}},
    "sphere": {"distribution": "sphere"},
    "auto": {"dim": "auto", "confidence": 0.5, "weights": "mean", "epsilon": "theory"},
    "theory": {"aggregator": "gin", "epsilon": "theory"},
    "contextual": {"features": "contextual", "normalize": False},
    "both": {"features": "norf+contextual", "feature_scale": 0.5},
    "identity": {"features": "identity"},
    "depth weights": {"depth_weights": [1, 0, -0.5]},
    "concat": {"concat": True},
    "whiten": {"whiten": True},
    "whiten concat": {"whiten": True, "concat": True, "normalize": False},
    "renormalize": {"renormalize": True},
    "random": {"sparsify": {"method": "random", "keep": 0.6}},
    "max_d": {"sparsify": {"method": "max_d", "keep": 0.6}},
    "float16": {"precision": "float16"},
}
CANDIDATES = [{"name": name, "dim": 8} | settings for name, settings in _KINDS.items()]
EVERY_KIND = {"graph": GRAPH, "candidates": CANDIDATES, "save": "all", "seed": 3, "resources": INLINE}

DEFAULT_SWEEP = {"graph": GRAPH, "metrics": ["link_prediction"], "save": "all", "resources": INLINE}

NIGHTLY = {
    "name": "nightly",
    "graph": GRAPH,
    "candidates": [
        {"name": "deep", "dim": 16, "weights": "mean", "epsilon": -0.7, "layers": [2, 4]},
        {"name": "thinned", "dim": 8, "sparsify": {"method": "max_d", "keep": 0.1}},
        {"name": "trained", "dim": 8, "train": _TRAINING | {"objective": "supervised"}},
        {"name": "outside", "embeddings": "graph/nodes.parquet"},
        {"name": "noise", "dim": 8, "layers": 0},
    ],
    "metrics": ["recoverability", "reconstruction", "link_prediction", "classification", "communities"],
    "recoverability": {"batch_size": 20},
    "resources": INLINE,
}

# From the second release on.
NAMED = {
    "graph": GRAPH,
    "candidates": [
        *("paper", "shallow", "fastrp", "deep", "whitened", "rounds", "landmarks", "blend", "noise"),
        *("features", "smoothed", "hops", "mixed", "table", "context", "joined"),
        *(f"{name}{dim}" for name in ("factors", "tempered", "level") for dim in (256, 512)),
    ],
    "metrics": ["reconstruction"],
    "save": "all",
    "resources": INLINE,
}

_FITTED = {
    "name": "fitted",
    "parts": [
        {"features": "scaled", "dim": 8, "layers": [0, 1]},
        {"features": "rounds", "dim": 12, "aggregator": "walk", "layers": 1},
    ],
    "readout": [{"name": "components", "width": 16}],
}
WITH_RECIPE = {
    "name": "nightly",
    "graph": GRAPH,
    "candidates": [_FITTED, {"name": "noise", "dim": 8, "layers": 0}],
    "predict": True,
    "neighbours": {"k": 3},
    "resources": INLINE,
}

# From the third release on.
ON_A_GRAPH = {
    "name": "nightly",
    "candidates": [{"name": "fitted", "features": "scaled", "layers": 1}],
    "predict": True,
    "neighbours": {"k": 3},
    "resources": INLINE,
}

# From the fourth release on.
DEEP = {
    "name": "nightly",
    "candidates": [{"name": "deep", "dim": 24, "weights": "mean", "epsilon": -0.7, "layers": 16}],
    "predict": {"model": "linear"},
    "resources": INLINE,
}
_OF_THE_SHOP = {"name": "nightly", "graph": {"tables": "shop"}, "resources": INLINE}
QUESTION = _OF_THE_SHOP | {"question": {"for_each": "customers", "none": "orders", "within": "30d"}}
LIST = _OF_THE_SHOP | {"question": {"for_each": "customers", "list": "orders.product_id", "within": "30d", "k": 3}}
