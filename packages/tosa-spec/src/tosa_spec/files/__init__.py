"""`.tosa` files."""
