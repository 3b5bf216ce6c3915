"""From a canonical graph to delegates and host calls."""
