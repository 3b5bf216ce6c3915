"""A contract for import-linter, whose `acyclic_siblings` misses the circles that pass through an `__init__.py`."""

from importlinter import Contract, ContractCheck, fields, output


class AcyclicParents(Contract):
    """Within the `ancestors`, a package imports nothing that imports it again, however indirectly."""

    ancestors = fields.SetField(subfield=fields.StringField())

    def check(self, graph, verbose, **_):
        modules = {module for ancestor in self.ancestors for module in (ancestor, *graph.find_descendants(ancestor))}
        chains = (
            graph.find_shortest_chain(package, importer)
            for package in sorted(filter(graph.find_children, modules))
            for importer in sorted(graph.find_modules_that_directly_import(package))
        )
        circles = [" -> ".join([*chain, chain[0]]) for chain in chains if chain]
        return ContractCheck(kept=not circles, metadata={"circles": circles})

    def render_broken_contract(self, check):
        for circle in check.metadata["circles"]:
            output.print_error(circle)
