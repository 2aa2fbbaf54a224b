"""The shape of a job from each of Flink's JSON plans: execution, compiled and REST."""

import html
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from graphalloc.errors import InputError
from graphalloc.stream.formats.fields import Text, convert, listed, shown, unknown_operator, whole
from graphalloc.stream.formats.flink.job import Edge, Job, Pattern, Vertex
from graphalloc.stream.formats.flink.window import VertexDetails

_PATTERNS = {
    "FORWARD": Pattern.FORWARD,
    "KEEP": Pattern.FORWARD,  # KEEP_INPUT_AS_IS
    "HASH": Pattern.KEYED,
    "RESCALE": Pattern.RESCALE,
    "BROADCAST": Pattern.BROADCAST,
    "GLOBAL": Pattern.GLOBAL,
    "SINGLETON": Pattern.GLOBAL,
} | dict.fromkeys(("REBALANCE", "SHUFFLE", "CUSTOM", "RANGE", "ANY"), Pattern.ALL_TO_ALL)
_NUMBERED_OPERATOR = re.compile(r"\[(\d+)\]:(\w+)")
_WIRING_NODE = re.compile(r"(stream|batch)-exec-(exchange|union)(_\d+)?")
_ASYNCHRONOUS = re.compile(r"async wait operator|async=\[(?!false)|Async(Calc|Correlate)")
_MAX_COMPILED_EDGES = 100_000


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
    parallelism: Any = -1
    inputs: list[_Feed] = []
    predecessors: list[_Feed] = []
    input_properties: list[_Input] = []


class _Link(msgspec.Struct):
    source: Text
    target: Text
    shuffle: _Distribution = _Distribution()


class _Plan(msgspec.Struct):
    nodes: list[_Node]
    name: Text = ""


def parse_plan(top: Any, name: str, parallelism: int | None, details: Sequence[VertexDetails] = ()) -> Job:
    """Read any plan. `parallelism` is for the vertices whose plan states none."""
    where, document = ("plan", top["plan"]) if top.get("plan") is not None else ("", top)
    plan = convert(document, _Plan, where)
    keys = {key for node in document["nodes"] for key in node}
    is_rest = bool("jid" in document or "inputs" in keys or where)
    # Under the adaptive scheduler, some versions list a node once for each of its tasks.
    nodes = list({repr(node): node for node in plan.nodes}.values()) if is_rest else plan.nodes
    reader = _PlanReader(nodes, f"{where}.nodes".lstrip("."), parallelism)
    if "flinkVersion" in document or ("edges" in document and "inputProperties" in keys):
        job = reader.compiled(name, convert(document.get("edges"), list[_Link], "edges"))
    elif is_rest:
        job = reader.rest(plan.name or name, {vertex.id: vertex for vertex in details})
    elif "step_function" in keys:
        raise InputError("the job has an iteration, which is a cycle. Only acyclic jobs can be placed.")
    elif not nodes or (keys & {"pact", "predecessors"} and "edges" not in document):
        job = reader.execution(name)
    else:
        raise InputError(
            f"a plan of an unknown shape: its nodes have the fields {listed(sorted(keys), 8)}. Give the "
            "output of getExecutionPlan(), of COMPILE PLAN, or of REST's /jobs/:id or /jobs/:id/plan."
        )
    job.notes += reader.notes()
    return job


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


class _PlanReader:
    def __init__(self, nodes: list[_Node], where: str, parallelism: int | None) -> None:
        self.nodes, self.where = nodes, where
        self.position_of = node_index([node.id for node in nodes], where)
        self.default_parallelism, self.default_used = parallelism, False
        self.unknown_strategies: set[str] = set()

    def execution(self, name: str) -> Job:
        vertices = [Vertex(node.id, node.type, self.parallelism(node), node.contents) for node in self.nodes]
        return Job(name, "execution plan", vertices, self.edges("predecessors"))

    def rest(self, name: str, details: dict[str, VertexDetails]) -> Job:
        vertices = []
        for node in self.nodes:
            lines = [html.unescape(line).strip(" +-:") for line in node.description.split("<br/>")]
            known = details.get(node.id) or VertexDetails(node.id)
            chain = known.name or " -> ".join(_operator_name(line) for line in lines if line)
            # After a rescale the plan can keep an old parallelism, so the running vertex's counts.
            tasks = known.parallelism if known.parallelism > 0 else self.parallelism(node)
            vertex = Vertex(node.id, chain, tasks, chain, splits=known.splits or None, group=known.group)
            vertex.is_asynchronous = bool(_ASYNCHRONOUS.search(f"{chain} {node.description}"))
            vertex.max_parallelism = known.max_parallelism if known.max_parallelism >= tasks else None
            vertex.task_managers = tuple(task.taskmanager_id for task in known.subtasks)
            vertices.append(vertex)
        return Job(name, "REST plan", vertices, self.edges("inputs"))

    def compiled(self, name: str, links: list[_Link]) -> Job:
        """Exchanges and unions run no code of their own, so they become edges."""
        vertices = [
            Vertex(
                node.id, f"{node.description.partition('(')[0] or node.type}[{node.id}]", 1, node.description
            )
            for node in self.nodes
        ]
        edges = [
            Edge(
                self.position_of(link.source, f"edges[{i}].source"),
                self.position_of(link.target, f"edges[{i}].target"),
                self.pattern(link.shuffle.type),
            )
            for i, link in enumerate(links)
        ]
        unfolded = Job(name, "compiled plan", vertices, edges)
        inputs = unfolded.inputs()
        kept: dict[int, int] = {}
        behind: dict[int, list[tuple[int, Pattern]]] = {}
        folded: list[Edge] = []
        is_wiring = [bool(_WIRING_NODE.fullmatch(node.type)) for node in self.nodes]
        for position in range(len(vertices)):
            if not is_wiring[position]:
                kept[position] = len(kept)
        for position in unfolded.vertex_graph().topological_order.tolist():
            feeds = list(self._feeds(position, inputs[position], behind, is_wiring[position]))
            if len(folded) + len(feeds) > _MAX_COMPILED_EDGES:
                raise InputError(f"the plan has over {_MAX_COMPILED_EDGES:,} edges. Place its queries apart.")
            if is_wiring[position]:
                behind[position] = feeds
                continue
            folded += [Edge(kept[sender], kept[position], pattern) for sender, pattern in feeds]
            # As in Flink's planner, an operator is as wide as its input, and one task after a singleton.
            widths = [
                {Pattern.GLOBAL: 1, Pattern.FORWARD: vertices[sender].parallelism}.get(pattern, 0)
                for sender, pattern in feeds
            ]
            vertices[position].parallelism = max(widths) if widths and all(widths) else self.default()
        return Job(name, "compiled plan", [vertices[position] for position in kept], folded)

    def _feeds(
        self, position: int, inputs: list[Edge], behind: dict[int, list[tuple[int, Pattern]]], is_wiring: bool
    ) -> Iterator[tuple[int, Pattern]]:
        """The operators that feed a node; on each path the last exchange sets the pattern."""
        node, own = self.nodes[position], Pattern.FORWARD
        if is_wiring and "exchange" in node.type:
            for wanted in node.input_properties[:1]:
                own = self.pattern(wanted.required_distribution.type)
        for edge in inputs:
            for sender, earlier in behind.get(edge.sender, [(edge.sender, Pattern.FORWARD)]):
                yield sender, next((p for p in (own, edge.pattern) if p is not Pattern.FORWARD), earlier)

    def edges(self, key: str) -> list[Edge]:
        return [
            Edge(
                self.position_of(feed.id, f"{self.where}[{receiver}].{key}[{i}].id"),
                receiver,
                self.pattern(feed.ship_strategy),
            )
            for receiver, node in enumerate(self.nodes)
            for i, feed in enumerate(getattr(node, key))
        ]

    def pattern(self, strategy: str) -> Pattern:
        if (pattern := pattern_of(strategy)) is None:
            self.unknown_strategies.add(strategy)
        return pattern or Pattern.ALL_TO_ALL

    def parallelism(self, node: _Node) -> int:
        # Flink writes -1 where it leaves the choice until the job runs.
        if node.parallelism in (-1, "-1"):
            return self.default()
        return whole(node.parallelism, f"the parallelism of node {shown(node.id)}")

    def default(self) -> int:
        self.default_used = True
        return self.default_parallelism or 1

    def notes(self) -> Iterator[str]:
        if self.unknown_strategies:
            yield f"the unknown strategy {listed(sorted(self.unknown_strategies))} is read as all to all."
        if self.default_used and self.default_parallelism is None:
            yield "the plan leaves parallelism open, so 1 is assumed. Give the job's own parallelism."
        if not self.default_used and self.default_parallelism is not None:
            yield "the plan states every parallelism, so the one given is ignored. Use a costs file."


def _operator_name(description: str) -> str:
    """`[7]:Calc(select=...)` as Flink names it elsewhere: `Calc[7]`."""
    numbered = _NUMBERED_OPERATOR.match(description)
    return f"{numbered[2]}[{numbered[1]}]" if numbered else description
