"""A compiled program as a folder of C that firmware builds and calls."""
