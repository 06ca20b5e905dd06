"""Models that users would train instead. Each stops on validation rows, and returns scores for every node."""

import lightgbm
import numpy as np
import torch
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from torch_geometric.nn import GraphSAGE

from benchmarks.peers import mean_csr
from benchmarks.probes import score
from graphops import Graph

_COMPONENTS = 64
_EPOCHS, _PATIENCE = 300, 30


def lightgbm_on_aggregates(graph: Graph, train: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """On x, its means over one and two hops, and the degree. Wide features are cut to their leading components."""
    shard, x, y = graph.adjacency, graph.features, graph.labels
    if x.shape[1] > _COMPONENTS:
        x = TruncatedSVD(_COMPONENTS, random_state=0).fit_transform(sparse.csr_array(x))
    shares = np.repeat(1 / shard.degrees.clip(1), shard.degrees)
    walk = sparse.csr_array((shares, shard.indices, shard.indptr), (shard.size,) * 2)
    x = np.column_stack([x, walk @ x, walk @ (walk @ x), shard.degrees])
    model = lightgbm.LGBMClassifier(
        n_estimators=1000, learning_rate=0.05, colsample_bytree=0.5, n_jobs=torch.get_num_threads(), verbose=-1
    )
    model.fit(
        x[train], y[train], eval_set=[(x[valid], y[valid])], callbacks=[lightgbm.early_stopping(30, verbose=False)]
    )
    return model.predict_proba(x)


def graphsage(graph: Graph, train: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """PyG's, with three layers of 128 units, trained on the whole graph at once."""
    torch.manual_seed(0)
    x, y = torch.tensor(graph.features), torch.tensor(graph.labels).long()
    if (x != 0).float().mean() > 0.2:
        x = (x - x.mean(dim=0)) / x.std(dim=0).clamp_min(1e-6)
    links = mean_csr(graph.adjacency, torch.int64)
    model = GraphSAGE(x.shape[1], 128, 3, int(y.max()) + 1, dropout=0.3, aggr="sum")
    optimiser = torch.optim.Adam(model.parameters(), 0.01, weight_decay=1e-4)
    best, best_score, best_epoch = None, -1.0, 0
    for epoch in range(_EPOCHS):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model.train()(x, links)[train], y[train]).backward()
        optimiser.step()
        with torch.no_grad():
            output = model.eval()(x, links).numpy()
        if (found := score(output[valid], graph.labels[valid])) > best_score:
            best, best_score, best_epoch = output, found, epoch
        elif epoch - best_epoch >= _PATIENCE:
            break
    return best
