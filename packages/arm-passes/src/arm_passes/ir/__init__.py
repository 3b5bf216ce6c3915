"""What every layer shares: the program, its nodes and operators, and encodings."""
