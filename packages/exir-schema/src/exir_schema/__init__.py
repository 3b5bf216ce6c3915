"""ExecuTorch programs: typed schema, .pte and .ptd files, verifier."""
