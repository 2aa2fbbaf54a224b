"""The shape of a job from each of Flink's JSON plans: execution, compiled and REST."""

import html
import re
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from graphalloc.stream.fields import Text, convert, listed, shown, unknown_operator, whole
from graphalloc.stream.flink.profiles.job import ASYNCHRONOUS, Edge, Job, Pattern, Vertex
from graphalloc.stream.flink.profiles.window import VertexDetails
from graphalloc_core.errors import InputError

_PATTERNS = {
    "FORWARD": Pattern.FORWARD,
    "KEEP": Pattern.FORWARD,  # KEEP_INPUT_AS_IS
    "HASH": Pattern.KEYED,
    "RESCALE": Pattern.RESCALE,
    "BROADCAST": Pattern.BROADCAST,
    "GLOBAL": Pattern.GLOBAL,
    "SINGLETON": Pattern.GLOBAL,
} | dict.fromkeys(("REBALANCE", "SHUFFLE", "CUSTOM", "RANGE", "ANY"), Pattern.ALL_TO_ALL)
_NUMBERED_OPERATOR = re.compile(r"(?s)^\[(\d+)\]:(\w+).*")
_WIRING_NODE = re.compile(r"(stream|batch)-exec-(exchange|union)(_\d+)?")
_ASYNCHRONOUS = re.compile(r"async wait operator|async=\[(?!false)|Async(Calc|Correlate)")
_MAX_COMPILED_EDGES = 100_000
# What Flink writes where it leaves a parallelism open until the job runs.
_OPEN = -1


class _Feed(msgspec.Struct):
    id: Text
    ship_strategy: Text = "FORWARD"


class _Distribution(msgspec.Struct, frozen=True):
    type: Text = "FORWARD"


class _Input(msgspec.Struct, rename="camel"):
    required_distribution: _Distribution = _Distribution()


class _Node(msgspec.Struct, rename="camel"):
    """A node of any of the three plans."""

    id: Text
    type: Text = ""
    description: Text = ""
    contents: Text = ""
    parallelism: Any = _OPEN
    inputs: list[_Feed] = []
    predecessors: list[_Feed] = []
    input_properties: list[_Input] = []


class _Link(msgspec.Struct):
    source: Text
    target: Text
    shuffle: _Distribution = _Distribution()


class JobPlan(msgspec.Struct):
    """Any of the three plans."""

    nodes: list[_Node]
    name: Text = ""


def parse_plan(top: Any, name: str, parallelism: int | None, details: Sequence[VertexDetails] = ()) -> Job:
    """Read any plan. `parallelism` is for the vertices whose plan states none."""
    where, document = ("plan", top["plan"]) if top.get("plan") is not None else ("", top)
    plan = convert(document, JobPlan, where)
    keys = {key for node in document["nodes"] for key in node}
    is_rest = bool("jid" in document or "inputs" in keys or where)
    # Under the adaptive scheduler, some versions list a node once for each of its tasks.
    nodes = list({repr(node): node for node in plan.nodes}.values()) if is_rest else plan.nodes
    where = f"{where}.nodes".lstrip(".")
    position_of = node_index([node.id for node in nodes], where)
    feeds = [
        (position_of(feed.id, f"{where}[{receiver}].{key}[{i}].id"), receiver, feed.ship_strategy)
        for receiver, node in enumerate(nodes)
        for key in ("inputs", "predecessors")
        for i, feed in enumerate(getattr(node, key))
    ]
    if "flinkVersion" in document or ("edges" in document and "inputProperties" in keys):
        kind = "compiled plan"
        vertices, feeds = _compiled(nodes, convert(document.get("edges"), list[_Link], "edges"), position_of)
    elif is_rest:
        kind, name, known = "REST plan", plan.name or name, {vertex.id: vertex for vertex in details}
        vertices = [_chain(node, known.get(node.id) or VertexDetails(node.id)) for node in nodes]
    elif "step_function" in keys:
        raise InputError("the job has an iteration, which is a cycle. Only acyclic jobs can be placed.")
    elif not nodes or (keys & {"pact", "predecessors"} and "edges" not in document):
        kind, vertices = "execution plan", [Vertex(n.id, n.type, _parallelism(n), n.contents) for n in nodes]
    else:
        raise InputError(
            f"a plan of an unknown shape: its nodes have the fields {listed(sorted(keys), 8)}. Give the "
            "output of getExecutionPlan(), of COMPILE PLAN, or of REST's /jobs/:id or /jobs/:id/plan."
        )

    notes, left_open = [], [vertex for vertex in vertices if vertex.parallelism == _OPEN]
    for vertex in left_open:
        vertex.parallelism = parallelism or 1
    if unknown := sorted({strategy for *_, strategy in feeds if not pattern_of(strategy)}):
        notes.append(f"the unknown strategy {listed(unknown)} is read as all to all.")
    if left_open and parallelism is None:
        notes.append("the plan leaves parallelism open, so 1 is assumed. Give the job's own parallelism.")
    if not left_open and parallelism is not None:
        notes.append("the plan states every parallelism, so the one given is ignored. Use a costs file.")
    edges = [Edge(sender, receiver, pattern_of(how) or Pattern.ALL_TO_ALL) for sender, receiver, how in feeds]
    return Job(name, kind, vertices, edges, notes=notes)


def node_index(ids: list[str], where: str) -> Callable[[str, str], int]:
    """A function from a node's id, and the place that names it, to the node's position."""
    index: dict[str, int] = {}
    for position, id_ in enumerate(ids):
        if index.setdefault(id_, position) != position:
            raise InputError(f"{where}[{position}].id repeats {shown(id_)}. Give each node its own id.")

    def position_of(node_id: str, where: str) -> int:
        if node_id not in index:
            raise unknown_operator(node_id, (), where)
        return index[node_id]

    return position_of


def pattern_of(strategy: str) -> Pattern | None:
    """The pattern of a ship strategy such as `HASH[a, b]`; None for an unknown one."""
    return _PATTERNS.get(re.split("[^A-Z]", strategy.strip().upper())[0])


def _parallelism(node: _Node) -> int:
    is_open = node.parallelism in (_OPEN, str(_OPEN))
    return _OPEN if is_open else whole(node.parallelism, f"the parallelism of node {shown(node.id)}")


def _chain(node: _Node, known: VertexDetails) -> Vertex:
    """A node of a REST plan, with what the job's details add."""
    lines = [html.unescape(line).strip(" +-:") for line in node.description.split("<br/>")]
    # Elsewhere Flink names `[7]:Calc(select=...)` as `Calc[7]`.
    chain = known.name or " -> ".join(_NUMBERED_OPERATOR.sub(r"\2[\1]", line) for line in lines if line)
    # After a rescale the plan can keep an old parallelism, so the running vertex's counts.
    tasks = known.parallelism if known.parallelism > 0 else _parallelism(node)
    vertex = Vertex(node.id, chain, tasks, chain, splits=known.splits or None, details=known)
    vertex.unmeasured = ASYNCHRONOUS if _ASYNCHRONOUS.search(f"{chain} {node.description}") else ""
    vertex.max_parallelism = known.max_parallelism if known.max_parallelism >= max(1, tasks) else None
    return vertex


def _compiled(
    nodes: list[_Node], links: list[_Link], position_of: Callable[[str, str], int]
) -> tuple[list[Vertex], list[tuple[int, int, str]]]:
    """The operators and what feeds them. Exchanges and unions run no code of their own, so become feeds."""
    vertices = [
        Vertex(n.id, f"{n.description.partition('(')[0] or n.type}[{n.id}]", 1, n.description) for n in nodes
    ]
    inputs: list[list[tuple[int, str]]] = [[] for _ in nodes]
    for i, link in enumerate(links):
        sender = position_of(link.source, f"edges[{i}].source")
        inputs[position_of(link.target, f"edges[{i}].target")].append((sender, link.shuffle.type))
    edges = [Edge(sender, v, Pattern.FORWARD) for v, feeds in enumerate(inputs) for sender, _ in feeds]
    operators = [v for v, node in enumerate(nodes) if not _WIRING_NODE.fullmatch(node.type)]
    kept = {v: position for position, v in enumerate(operators)}
    folded: list[tuple[int, int, str]] = []
    for v in Job("", "", vertices, edges).vertex_graph().topological_order.tolist():
        is_exchange = v not in kept and "exchange" in nodes[v].type
        own = [each.required_distribution.type for each in nodes[v].input_properties[:is_exchange]]
        # On each path the last exchange sets the strategy.
        inputs[v] = [
            (origin, next((each for each in (*own, how) if pattern_of(each) is not Pattern.FORWARD), earlier))
            for sender, how in inputs[v]
            for origin, earlier in ([(sender, "FORWARD")] if sender in kept else inputs[sender])
        ]
        if len(folded) + len(inputs[v]) > _MAX_COMPILED_EDGES:
            raise InputError(f"the plan has over {_MAX_COMPILED_EDGES:,} edges. Place its queries apart.")
        folded += [(kept[sender], kept[v], how) for sender, how in inputs[v] if v in kept]
        # As in Flink's planner, an operator is as wide as its input, and one task after a singleton.
        patterns = [(pattern_of(how), vertices[sender].parallelism) for sender, how in inputs[v]]
        is_single = all(p is Pattern.GLOBAL or (p, tasks) == (Pattern.FORWARD, 1) for p, tasks in patterns)
        vertices[v].parallelism = 1 if patterns and is_single else _OPEN
    return [vertices[v] for v in kept], folded
