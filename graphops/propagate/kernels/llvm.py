"""The CPU kernel, which fuses the gather, the sum, the self term and the degree factor, for one slab width.

A row's sum stays in vector registers and the rows of later edges are prefetched, so memory bandwidth is the only limit.
It is written in LLVM IR because that compiles in milliseconds, for this very CPU, with no compiler installed.
`TorchKernel` computes the same thing, and the tests compare the two.

A slab is a few columns of all nodes. `_source` fills in the template's `$names` for one `Variant` of the kernel.
"""

import ctypes
import threading
from collections.abc import Callable
from functools import cache
from string import Template
from typing import Literal, NamedTuple

import llvmlite.binding as llvm

# Edges are summed in chunks of this size, because one long float32 sum loses precision at hubs. The size is a
# judgement.
SUM_CHUNK = 2048
_CACHE_LINE = 64
_PREFETCH_EDGES = 48  # the prefetch distance; a judgement
# The `locality` arguments of llvm.prefetch that select the L1 and the L2 cache.
_PREFETCH_TO_L1 = 3
_PREFETCH_TO_L2 = 2

_SOURCE = Template("""
declare void @llvm.prefetch.p0(ptr, i32, i32, i32)

define void @layer(ptr noalias %h, ptr noalias %out, ptr %indptr, ptr %indices, ptr %weights, ptr %own, ptr %factor,
                   ptr %nodes, i64 %first_node, i64 %rows, i64 %last_edge, float %scale, float %plus) {
entry:
  %minus = fneg float %plus
$spread_plus
$spread_minus
  br label %row

row:                                    ; for i in range(rows)
  %i = phi i64 [0, %entry], [%i.next, %write]
  %i.next = add i64 %i, 1
$find_begin
$find_end
  %isolated = icmp eq i64 %begin, %end
  br i1 %isolated, label %write, label %chunk

chunk:                                  ; for first in range(begin, end, SUM_CHUNK)
  %first = phi i64 [%begin, %row], [%stop, %join]
  %total = phi $floats [zeroinitializer, %row], [%total.next, %join]
  %limit = add i64 %first, $chunk
  %short = icmp slt i64 %end, %limit
  %stop = select i1 %short, i64 %end, i64 %limit
  br label %edge

edge:                                   ; for e in range(first, stop): sum += weights[e] * h[indices[e]]
  %e = phi i64 [%first, %chunk], [%e.next, %edge]
  %sum = phi $floats [zeroinitializer, %chunk], [%sum.next, %edge]
  %far = add i64 %e, $lookahead
  %inside = icmp slt i64 %far, %last_edge
  %ahead = select i1 %inside, i64 %far, i64 %last_edge
  %later.at = getelementptr i32, ptr %indices, i64 %ahead
  %later = load i32, ptr %later.at
  %later.row = getelementptr $source_row, ptr %h, i32 %later
$prefetch
  %j.at = getelementptr i32, ptr %indices, i64 %e
  %j = load i32, ptr %j.at
  %source.at = getelementptr $source_row, ptr %h, i32 %j
$load_source
$weigh
  %sum.next = fadd contract $floats %sum, %term
  %e.next = add i64 %e, 1
  %more.edges = icmp slt i64 %e.next, %stop
  br i1 %more.edges, label %edge, label %join

join:
  %total.next = fadd $floats %total, %sum.next
  %more.chunks = icmp slt i64 %stop, %end
  br i1 %more.chunks, label %chunk, label %write

write:                                  ; out[node] = scale * (own[node] * h[node] + factor[node] * total)
  %neighbours = phi $floats [zeroinitializer, %row], [%total.next, %join]
$find_node
  %out.at = getelementptr $row, ptr %out, i64 %node
  %factor.at = getelementptr float, ptr %factor, i64 %node
  %factor.plain = load float, ptr %factor.at
  %b = fmul float %factor.plain, %scale
$spread_b
$keep
  %gathered = fmul $floats %b.all, %neighbours
  %result = fadd $floats %kept, %gathered
  %result.stored = $narrow $floats %result to $stored
  store $stored %result.stored, ptr %out.at, $store_hints
  %more.rows = icmp slt i64 %i.next, %rows
  br i1 %more.rows, label %row, label %done

done:
  fence seq_cst                         ; orders the stores that bypass the cache
  ret void
}

!0 = !{i32 1}
""")

_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 8, *[ctypes.c_int64] * 3, *[ctypes.c_float] * 2)
_compiling = threading.Lock()


class Variant(NamedTuple):
    """The properties for which a kernel is specialised when it is compiled."""

    width: int
    half: bool  # the slab is stored in float16
    weighted: bool
    signs: bool  # the source is packed bits, which stand for the argument `plus` and its negative
    listed: bool  # row i belongs to node nodes[i], instead of node first_node + i
    # Set for a block of edges, which has 32-bit offsets and float32 output. An "own" block, from a range to itself,
    # initialises the sums, and an "other" block adds to them.
    block: Literal["own", "other"] | None = None


def _source(variant: Variant) -> str:
    """Return the LLVM IR of one variant of the kernel."""
    width, half, weighted, signs, listed, block = variant
    floats = f"<{width} x float>"
    element = "half" if half else "float"
    row_bytes = width * (2 if half else 4)
    source_bytes = width // 8 if signs else row_bytes

    def load(name: str) -> str:
        if signs:
            return (
                f"  %{name}.bits = load i{width}, ptr %{name}.at, align 1\n"
                f"  %{name}.signs = bitcast i{width} %{name}.bits to <{width} x i1>\n"
                f"  %{name} = select <{width} x i1> %{name}.signs, {floats} %plus.all, {floats} %minus.all"
            )
        return (
            f"  %{name}.stored = load <{width} x {element}>, ptr %{name}.at, align 2\n"
            f"  %{name} = {'fpext' if half else 'bitcast'} <{width} x {element}> %{name}.stored to {floats}"
        )

    def load_index(name: str, array: str, at: str) -> str:
        integer = "i32" if block else "i64"
        widen = "zext" if block else "bitcast"
        return (
            f"  %{name}.at = getelementptr {integer}, ptr %{array}, i64 %{at}\n"
            f"  %{name}.read = load {integer}, ptr %{name}.at\n  %{name} = {widen} {integer} %{name}.read to i64"
        )

    def broadcast(name: str) -> str:
        return (
            f"  %{name}.one = insertelement {floats} poison, float %{name}, i32 0\n"
            f"  %{name}.all = shufflevector {floats} %{name}.one, {floats} poison, <{width} x i32> zeroinitializer"
        )

    # A Xeon's L2 cache can have more misses outstanding than its L1. On AMD's Zen, prefetching to L2 is only slower.
    level = _PREFETCH_TO_L1 if llvm.get_host_cpu_name().startswith("znver") else _PREFETCH_TO_L2
    prefetch = "\n".join(
        f"  %line{offset} = getelementptr i8, ptr %later.row, i64 {offset}\n"
        f"  call void @llvm.prefetch.p0(ptr %line{offset}, i32 0, i32 {level}, i32 1)"
        for offset in range(0, source_bytes, _CACHE_LINE)
    )
    weigh = (
        "  %w.at = getelementptr float, ptr %weights, i64 %e\n  %w = load float, ptr %w.at\n"
        f"{broadcast('w')}\n  %term = fmul contract {floats} %source, %w.all"
    )
    own_term = (
        "  %own.at = getelementptr float, ptr %own, i64 %node\n  %own.plain = load float, ptr %own.at\n"
        f"  %a = fmul float %own.plain, %scale\n{broadcast('a')}\n"
        f"  %self.at = getelementptr [{source_bytes} x i8], ptr %h, i64 %node\n{load('self')}\n"
        f"  %kept = fmul {floats} %a.all, %self"
    )
    written = "float" if block else element
    return _SOURCE.substitute(
        floats=floats,
        stored=f"<{width} x {written}>",
        row=f"[{width} x {written}]",
        source_row=f"[{source_bytes} x i8]",
        load_source=load("source"),
        keep=f"  %kept = load {floats}, ptr %out.at, align 4" if block == "other" else own_term,
        find_begin=load_index("begin", "indptr", "i"),
        find_end=load_index("end", "indptr", "i.next"),
        find_node=load_index("node", "nodes", "i") if listed else "  %node = add i64 %first_node, %i",
        spread_plus=broadcast("plus"),
        spread_minus=broadcast("minus"),
        narrow="fptrunc" if written == "half" else "bitcast",
        chunk=SUM_CHUNK,
        lookahead=_PREFETCH_EDGES,
        prefetch=prefetch,
        weigh=weigh if weighted else f"  %term = bitcast {floats} %source to {floats}",
        spread_b=broadcast("b"),
        # Whole cache lines are written with non-temporal stores, which saves reading them first.
        store_hints="align 2" if block or row_bytes % _CACHE_LINE else f"align {_CACHE_LINE}, !nontemporal !0",
    )


@cache
def compile_layer(variant: Variant) -> Callable[..., None]:
    """Compile a variant of the kernel, and return it as a C function that releases the GIL.

    The output slab must start on a cache line, and there must be at least one row. The kernel checks no bounds.
    """
    with _compiling:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_default_triple().create_target_machine(
            cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), opt=3, jit=True
        )
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_source(variant)), machine)
        engine.finalize_object()
        function = _SIGNATURE(engine.get_function_address("layer"))
    function.engine = engine  # type: ignore[attr-defined]  # the engine owns the machine code
    return function


def converts_halves() -> bool:
    """Return whether the kernel can use float16 on this CPU.

    On x86 without F16C, the generated code would call a helper that the JIT lacks. Other CPUs have no such flag.
    """
    return llvm.get_host_cpu_features().get("f16c", True)
