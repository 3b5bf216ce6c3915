"""TOSA 1.0: specifications, graphs, verifier, files and interpreter."""
