"""One layer and the estimator on a CUDA GPU. It needs neither Ray nor pydantic."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

import graphops
from benchmarks import peers
from benchmarks.common import alternate, duration, files_of, main, public_graph, ratio, table
from benchmarks.kernels import WIDTH, our_layer
from graphops.embedding.devices import require_device
from graphops.store.location import Location
from graphops.synthetic import BlockModel

_BATCHES = 16


def _compare(device: str, ours: Callable[[], object], peer: Callable[[], object]) -> list[str]:
    def finished(work: Callable[[], object]) -> Callable[[], object]:
        return lambda: (work(), device == "cuda" and torch.cuda.synchronize())

    our_times, peer_times = (times[1:] for times in alternate(8, finished(ours), finished(peer)))
    return [duration(our_times), duration(peer_times), ratio(peer_times, our_times)]


def compare_on(device: str, nodes: int = 1_000_000) -> str:
    require_device(device)
    model = BlockModel(nodes, 20, 7, 0.8)
    with tempfile.TemporaryDirectory() as folder:
        for name, part, rows in model.parts():
            model.write_part(name, part, rows, Location.of(folder) / f"{name}/{part}")
        graph = graphops.read_graph(**files_of(Path(folder)))
    matrix, x = peers.mean_csr(graph.adjacency, torch.int32, device), torch.randn(nodes, WIDTH, device=device)
    layer = _compare(device, our_layer(graph, device), lambda: matrix @ x)

    pubmed, rows = public_graph("pubmed"), 1000 * _BATCHES
    h, labels = graphops.embed(pubmed)[:rows].to(device), torch.tensor(pubmed.labels[:rows]).long()
    y = torch.nn.functional.one_hot(labels).float().to(device).view(_BATCHES, 1000, -1)
    scoring = _compare(
        device, lambda: graphops.recoverability(h, labels), lambda: peers.rho_by_eigh(h.view(_BATCHES, 1000, -1), y)
    )
    return table(
        ["Work and peer", "graphops", "Peer", "Ratio (range)"],
        [["One layer; `torch.sparse` CSR", *layer], [f"{_BATCHES} batches; batched `eigh`", *scoring]],
    )


if __name__ == "__main__":
    main("performance.md", __doc__, {"gpu": lambda: compare_on("cuda")})
