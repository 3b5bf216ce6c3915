"""The base class of passes, and pipelines of them."""
