"""Layout assignment: the cheapest transposes for a whole dataflow graph."""
