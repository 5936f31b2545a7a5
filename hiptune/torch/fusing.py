"""Finds each product in a graph with the sums and the activation that follow it, and replaces them by one call."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import fx

from hiptune.torch import ops, patterns
from hiptune.torch.lowering import lower
from hiptune.torch.operation import Call, Operation
from hiptune.torch.rehearsal import Run
from hiptune.torch.tracing import Trace


@dataclass(frozen=True)
class Site:
    """`nodes` are the product and what is fused into it. The call takes the place of `anchor`, one of them."""

    product: patterns.Product
    nodes: tuple[fx.Node, ...]
    anchor: fx.Node
    addend: fx.Node | None = None

    @property
    def operation(self) -> Operation:
        return self.product.operation

    @property
    def operands(self) -> tuple[fx.Node, fx.Node, fx.Node | None, fx.Node | None]:
        return self.product.a, self.product.b, self.product.bias, self.addend

    def call(self, run: Run) -> Call:
        """With meta tensors, in the dtype that autocast may have given the product."""
        call = Call(self.operation, *(each and run.values[each].meta for each in self.operands))
        return call.mapped(lambda tensor: tensor.to(run.values[self.nodes[0]].meta.dtype))

    def gradients(self, run: Run) -> Iterator[Call]:
        call = self.call(run)
        dy = call.a.new_empty_strided(call.shape, self.operation.strides(call.shape))
        return (call.gradient(at, dy) for at in (0, 1) if run.values[self.operands[at]].requires_grad)

    def name(self, trace: Trace) -> str:
        stack = self.nodes[0].meta.get("nn_module_stack") or {}
        path = next(reversed(stack.values()), ("",))[0]
        own = self.product.b.op == "get_attr" and self.product.b.target == f"{path}.weight".removeprefix(".")
        return ".".join(filter(None, (trace.name, path, "" if own else self.nodes[0].name))) or self.nodes[0].name

    @property
    def is_inlined(self) -> bool:
        return bool(self.nodes[0].meta.get("nn_module_stack"))

    @property
    def has_weights(self) -> bool:
        """Whether `b` is one of the model's own tensors, perhaps transposed."""
        b = self.product.b
        transposes = b.target in ("t", torch.t) or (b.target is getattr and b.args[1] in ("T", "mT"))
        return bool((b.args[0] if transposes else b).op == "get_attr")

    def rewrite(self, site: str) -> None:
        graph = self.anchor.graph
        with graph.inserting_before(self.anchor):
            fused = graph.call_function(ops.product, (*self.operands, self.operation.text, site))
        self.nodes[-1].replace_all_uses_with(fused)
        for node in reversed(self.nodes):
            graph.erase_node(node)
        if self.product.padding and not self.product.padding.users:
            graph.erase_node(self.product.padding)


def find_sites(graph: fx.Graph, runs: Sequence[Run], training: bool) -> list[Site]:
    """From the last to the first, the order in which they can be rewritten."""
    if not runs:
        return []
    order = {node: at for at, node in enumerate(graph.nodes)}
    _follow_writes(order, runs[0])
    sites: list[Site] = []
    taken: set[fx.Node] = set()
    for node in order:
        product = patterns.product(node, runs[0])
        if product is None or any(patterns.product(node, run) != product for run in runs):
            continue
        site = Site(product, (node,), node)
        while (
            (longer := _extended(site, runs[0], training))
            and longer.nodes[-1] not in taken
            and all(_is_sound(longer, run, order) for run in runs)
        ):
            site = longer
        taken.update(site.nodes)
        sites.append(site)
    return sorted(sites, key=lambda site: -order[site.anchor])


def _follow_writes(order: dict[fx.Node, int], run: Run) -> None:
    """After `y.relu_()`, makes readers of `y` read that call's result, which is the same tensor."""
    for node in order:
        if node in run.writes and (patterns.summands(node) or patterns.activation(node)):
            written = node.all_input_nodes[0]
            for user in [user for user in written.users if order[user] > order[node]]:
                user.replace_input_with(written, node)


def _extended(site: Site, run: Run, training: bool) -> Site | None:
    last, operation = site.nodes[-1], site.operation
    if len(last.users) != 1 or operation.activation != "none":
        return None
    (node,) = last.users
    longer = replace(site, nodes=(*site.nodes, node))
    if activation := patterns.activation(node):
        # Any other activation's gradient needs the value before it.
        if len(node.all_input_nodes) > 1 or (training and activation != "relu"):
            return None
        return replace(longer, product=site.product._replace(operation=replace(operation, activation=activation)))
    pair = patterns.summands(node)
    if not pair or site.addend or pair[0] is pair[1]:
        return None
    term = pair[1] if pair[0] is last else pair[0]
    if not isinstance(term, fx.Node) or term not in run.values:
        return None
    if not operation.rank and not site.product.bias and run.values[term].meta.ndim == 1:
        return replace(longer, anchor=node, product=site.product._replace(bias=term))
    operation = replace(operation, in_place=node in run.writes and pair[0] is last)
    return replace(longer, anchor=node, addend=term, product=site.product._replace(operation=operation))


def _is_sound(site: Site, run: Run, order: dict[fx.Node, int]) -> bool:
    """Whether one kernel, run at the anchor, leaves everything as the separate nodes did."""
    if not all(node in run.values for node in (*site.nodes, *filter(None, site.operands))):
        return False
    start, end, values = site.nodes[0], site.nodes[-1], run.values
    if len({(values[node].meta.dtype, values[node].device) for node in (start, end, site.addend or end)}) > 1:
        return False
    if not site.operation.fits(values[end].meta) or not lower(site.call(run), False):
        return False
    read = {values[node].storage for node in filter(None, site.operands[:3])}
    meanwhile = (node for node in run.writes if order[start] < order[node] < order[site.anchor])
    if any(run.writes[node] & read for node in meanwhile if node not in site.nodes):
        return False
    # After `addend += product`, nothing else may see the addend's memory.
    overwritten = run.writes.get(end, set()) - {values[node].storage for node in site.nodes[:-1]}
    aliases = (node for node, value in values.items() if value.storage in overwritten and order[node] < order[end])
    return not any(_is_borrowed(node, run) or any(order[it] > order[end] for it in node.users) for node in aliases)


def _is_borrowed(node: fx.Node, run: Run) -> bool:
    """Whether its tensor may belong to someone outside the graph."""
    return node.op in ("placeholder", "get_attr") or any(each not in run.values for each in node.all_input_nodes)
