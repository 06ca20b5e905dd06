"""The GPU kernel without a GPU. Triton reads TRITON_INTERPRET on import, so each half runs in a process of its own."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from graphops.edge_types import EdgeType, TypeGroups
from graphops.embedding.aggregators import AGGREGATORS
from graphops.embedding.candidate import Candidate
from graphops.embedding.operators import operator_for
from graphops.embedding.resolve import expression_for, propagation_for
from graphops.graph import GraphSize, Shard, blocks
from graphops.propagate.kernels import TorchKernel
from graphops.propagate.operator import Operator
from graphops.propagate.slabs import padded, slab_memory, value_bytes, widest_slab, width_on_gpu
from graphops_workflows.job.sweep import Situation, catalogue
from references import KERNEL_CASES, assert_close, assert_equals_the_formula
from support import generated_graph

CPU = torch.device("cpu")


def interpret():
    from graphops.propagate.kernels.gpu import TritonKernel

    for case in KERNEL_CASES:
        assert_equals_the_formula(TritonKernel, *case)
    graph = generated_graph(40, 4, 2, 0.5)
    source = torch.tensor(np.random.default_rng(0).normal(size=(40, 5)), dtype=torch.float32)
    for settings in [{"aggregator": each.name} for each in AGGREGATORS if not each().traits.attention] + [
        {"weights": "mean"}
    ]:
        operator = operator_for(propagation_for(Candidate(**settings), graph.size), [graph.adjacency], 40)
        if operator.reduce == "sum":
            target, dense = torch.empty_like(source), np.zeros((40, 40))
            dense[graph.adjacency.targets(), graph.adjacency.indices] = 1
            TritonKernel(operator, CPU, resident=True)(source, target, 1.0)
            formula = np.diag(operator.own) + operator.factor[:, None] * dense
            assert_close(target, formula @ source.double().numpy(), 1e-5)
    # In sparse files, only the pages that are touched take room.
    nodes, width = 2**23 + 1, 256
    files = (os.path.join(os.environ["TRITON_CACHE_DIR"], name) for name in ("source", "target"))
    source, target = (torch.from_numpy(np.memmap(file, np.float16, "w+", shape=(nodes, width))) for file in files)
    source[-1], ones = 1, np.ones(nodes, np.float32)
    last = Shard(nodes - 1, np.array([0, 2]), np.full(2, nodes - 1, np.int32), None)
    TritonKernel(Operator([last], ones, ones, 3), CPU, resident=False)(source, target, 1.0)
    assert (target[-1] == 3).all()


def default_slabs():
    """The width and precision of every slab of every named candidate."""
    types = TypeGroups.of({EdgeType(name): 5 for name in "abcdef"})
    size, found = GraphSize(1000, 10, 37, 5.0, types=types), set()
    for candidate in catalogue(Situation()).values():
        for layer in expression_for(candidate, candidate.depths[-1], size).layers():
            columns = blocks(0, layer.width if layer.depth else 0, widest_slab("cuda", layer.propagation.precision))
            found |= {(padded(some.stop - some.start), layer.propagation.precision) for some in columns}
    return sorted(found)


def compile_for_gpus():
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from graphops.propagate.kernels import gpu

    def assembly(kernel, width, precision, capability=90, weights=None):
        stored, constants = f"*fp{precision[-2:]}", gpu.launch_sizes(width, value_bytes(precision))
        options = {"num_warps": constants.pop("num_warps")}
        types = dict.fromkeys(["sums", "own", "factor"], "*fp32") | {"source": stored, "target": stored}
        types |= {"first_node": "i32", "width": "i32", "scale": "fp32", "weights": weights}
        constants |= {} if weights else {"weights": None}
        signature = {name: "constexpr" if name in constants else types.get(name, "*i32") for name in kernel.arg_names}
        # As at a launch, where torch's tensors start on a multiple of 16 bytes.
        aligned = {(at,): [["tt.divisibility", 16]] for at, kind in enumerate(signature.values()) if kind[0] == "*"}
        source = ASTSource(kernel, signature, constants, aligned)
        return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=options).asm["ptx"]

    assert {(256, "float32"), (256, "float16"), (40, "float32")} <= set(default_slabs())
    for width, precision in default_slabs():
        # The sums of hubs are always loaded as vectors, so an odd width is the mark to pass.
        loads = [assembly(gpu.layer, each, precision).count("ld.global.v4") for each in (width, width - 1)]
        assert loads[0] > loads[1], (width, precision)
    for kernel in (gpu.layer, gpu.sum_hub_bags):
        code = assembly(kernel, 256, "float16", capability=80, weights="*fp32")
        assert "ld.global.v4" in code and "atom." not in code


@pytest.mark.parametrize("work", [interpret, compile_for_gpus])
def test_triton(work, tmp_path):
    if work is compile_for_gpus:  # earlier ones have another interface for compiling without a GPU
        pytest.importorskip("triton", minversion="3.3")
    switches = {"TRITON_INTERPRET": str(int(work is interpret)), "TRITON_CACHE_DIR": str(tmp_path)}
    switches["PYTHONPATH"] = os.pathsep.join(sys.path)
    done = subprocess.run(
        [sys.executable, __file__, work.__name__],
        env=os.environ | switches,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("case", KERNEL_CASES, ids=str)
def test_the_fallback_for_devices_without_triton(case):
    assert_equals_the_formula(TorchKernel, *case)


def test_slabs_follow_the_card_and_not_the_host():
    nodes = 30_000_000
    assert [width_on_gpu(nodes, 256, "float32", gib << 30) for gib in (80, 24, 1)] == [256, 64, 8]
    assert slab_memory(nodes, 256, "float32", "cuda") < 2 << 30


if __name__ == "__main__":
    globals()[sys.argv[1]]()
