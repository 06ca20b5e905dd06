"""The lines that `graphops plan` prints for each kind of job."""

from collections.abc import Generator, Iterator, Sequence

from tqdm import tqdm

from graphops.embedding.theory import theorem_status
from graphops.io.text_needs import encoder_bytes, text_columns
from graphops.metrics.base import ResultName
from graphops.partition.expected import expected_size
from graphops.partition.plan import partition_folder
from graphops.runtime.checked import read_checked
from graphops.runtime.units import format_bytes
from graphops_workflows.job.preflight import ResolvedJob
from graphops_workflows.job.prepared import Prepared
from graphops_workflows.job.questions import QuestionJob
from graphops_workflows.results.output import OutputFolder
from graphops_workflows.stages.needs import Needs, census_of, expected_needs, expected_outside, question_needs


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Format rows of cells as lines with aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]


def describe_questions(job: QuestionJob, folder: OutputFolder) -> Generator[str, None, Needs]:
    """Yield the plan's lines for a timed question, and return its estimated needs."""
    yield from (f"warning: {warning}" for warning in job.linked.dataset.warnings)
    yield f"size: about {job.task.expected_questions(job.linked.dataset):,} questions to describe"
    yield f"actors: {job.actors} on {job.job.resources.device}"
    return question_needs(job)


def describe_graph(prepared: ResolvedJob, folder: OutputFolder) -> Generator[str, None, Needs]:
    """Yield the plan's lines for a job on a graph, and return its estimated needs."""
    inputs = prepared.inputs
    census = census_of(prepared)
    size = expected_size(inputs, census)
    prepared = prepared.for_types(size.types)
    needs = expected_needs(prepared, size=size)
    if prepared.linked:
        yield from (f"warning: {warning}" for warning in prepared.linked.dataset.warnings)
    elif inputs.edges:
        yield f"graph.edges: the first edges are {'; '.join(inputs.edges.first_rows)}"
        yield from (f"warning: {warning}" for warning in inputs.edges.warnings)
    types = dict.fromkeys(str(kind) for table in prepared.tables for kind in table.id_types)
    yield f"ids: {', '.join(types) or 'integers if every id is a plain integer, otherwise strings'}"
    nodes = f"{size.nodes:,} nodes" if inputs.nodes else f"{'about' if census else 'perhaps'} {size.nodes:,} nodes"
    yield f"size: {nodes}, {inputs.edges.rows if inputs.edges else 0:,} edge rows, {size.feature_width:,} features"
    if census:
        yield f"skew: the largest degree is at least {census.max_degree:,}, judging by {census.share:.1%} of the edges"
    if size.types.is_split:
        yield f"edge types: {len(size.types.placed):,} seen, grouped as {', '.join(size.types.names)}"
    yield f"metrics: {', '.join(prepared.job.metrics or ())}"
    yield ""
    exprs = prepared.exprs(size, expected_outside(prepared, size.nodes))
    rows = [
        [
            candidate.name,
            ", ".join(map(str, candidate.depths)),
            str(exprs[ResultName(candidate.name, candidate.depths[-1])].width),
        ]
        for candidate in prepared.candidates
    ]
    yield from aligned([["candidate", "layers", "width"], *rows])
    for candidate in (each for each in prepared.candidates if each.dim == "auto" or each.epsilon == "theory"):
        yield f"Theorem 3 for {candidate.name}: {theorem_status(candidate, size, degrees_known=False)}"
    yield ""
    layout = read_checked(partition_folder(folder.scratch, inputs) / "manifest.json") or {}
    shards = layout.get("shards") or prepared.shards
    device = prepared.job.resources.device
    yield f"shards: {shards}; actors: {prepared.actors} on {device}; slabs of {needs.slab_width} columns"
    yield f"layers: {needs.layers}"
    return needs


def describe_text(prepared: Prepared) -> Iterator[str]:
    """Yield the plan's lines on the time and memory that encoding free text will take."""
    for text in text_columns(prepared.tables):
        duration = tqdm.format_interval(text.seconds())
        yield f"text: encoding {text.column.name!r} of {text.table.key} takes about {duration} in one process here"
    if held := encoder_bytes(prepared.tables):
        yield f"text: the model holds up to {format_bytes(held)} in each process, and skips strings that it has kept"
