"""From an ExecuTorch program to a folder of C, and a virtual board to run it on."""
