"""Products of two activations on the MAC array of a U55 or a U65.

Vela runs such a product on the elementwise unit, column by column. But the MAC array reads whatever stream its weight
registers point at, and that need not be compressed. So the NPU writes the second operand as a weight stream, into the
buffer that Vela had set aside for one column's products, and a convolution reads it.
"""
