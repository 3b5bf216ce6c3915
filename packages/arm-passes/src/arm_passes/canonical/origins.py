"""The origins of an exported program's calls, with module paths mended where torch.export records them badly.

Behind a rebound `forward` it records a path from the block on, in a branch or loop body one from a closure or none.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from arm_passes.ir.graph import body_of, placeholders_of
from arm_passes.ir.nodes import nodes_in, origin_of
from arm_passes.ir.origin import Origin, module_stack

_FOREIGN_ROOT = re.compile(r"^(.*cell_contents|_export_root)\.")

_Scope = list[tuple[str, str]]
"""The modules whose calls are under way, outermost first, each as its path and its type."""


def exported_origins(exported: ExportedProgram) -> dict[Node, Origin]:
    """Of every call, those in bodies included."""
    signature = exported.graph_signature
    stored = {**signature.inputs_to_parameters, **signature.inputs_to_buffers}
    inputs = placeholders_of(exported.graph_module)
    owners = {node: stored[node.name].rpartition(".")[0] for node in inputs if node.name in stored}
    paths = _Paths({entry.fqn for entry in exported.module_call_graph})
    return dict(paths.origins(exported.graph_module, [], owners))


class _Paths:
    def __init__(self, known: set[str]) -> None:
        self._known = known

    def origins(self, module: GraphModule, outer: _Scope, owners: Mapping[Node, str]) -> Iterator[tuple[Node, Origin]]:
        """`owners` has the module of each weight. `outer` is the scope of the call whose body this is."""
        for node in module.graph.nodes:
            if node.op != "call_function":
                continue
            scope = self._scope(node, outer, [owners[x] for x in node.all_input_nodes if x in owners])
            path, kind = scope[-1] if scope else ("", "")
            origin = origin_of(node)
            yield node, origin if "origin" in node.meta else replace(origin, module=path, module_type=kind)
            bodies = [x for x in node.all_input_nodes if _is_body(module, x)]
            for body in map(body_of, bodies):
                operands = [x for x in nodes_in(node.args) if x not in bodies]
                pairs = zip(reversed(placeholders_of(body)), reversed(operands), strict=False)  # weights come last
                yield from self.origins(body, scope, {new: owners[old] for new, old in pairs if old in owners})

    def _scope(self, node: Node, outer: _Scope, owners: Sequence[str]) -> _Scope:
        scope, is_placed = list(outer), False
        for recorded, kind in module_stack(node):
            path = self._full_path(recorded, scope, owners)
            is_placed = path is not None or not outer
            if is_placed:
                scope.append((recorded if path is None else path, kind))
            elif owners:
                return [*scope, (owners[0], kind)]
        if outer and not is_placed and owners and owners[0] != scope[-1][0]:
            scope.append((owners[0], ""))
        return scope

    def _full_path(self, recorded: str, scope: _Scope, owners: Sequence[str]) -> str | None:
        """The module that `recorded` names, seen from the innermost caller that has one of that name."""
        parent = scope[-1][0] if scope else ""
        if not recorded or (recorded in self._known and recorded.startswith(f"{parent}.")):
            return recorded
        tail = _FOREIGN_ROOT.sub("", recorded)
        choices = [f"{path}.{tail}" for path, _ in reversed(scope) if path] + [tail]
        known = [path for path in choices if path in self._known]
        with_weights = [path for path in known if any(f"{owner}.".startswith(f"{path}.") for owner in owners)]
        return next(iter(with_weights or known), None)


def _is_body(module: GraphModule, node: Node) -> bool:
    return node.op == "get_attr" and isinstance(module._modules.get(str(node.target)), GraphModule)
