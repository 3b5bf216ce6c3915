"""Build, verify, plan and run bytecode, for ExecuTorch's runtime or TVM's."""
