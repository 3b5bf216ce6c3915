"""Facts about canonical graphs."""
