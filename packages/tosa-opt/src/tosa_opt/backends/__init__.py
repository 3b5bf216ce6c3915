"""What a back end is, and the two that need to know nothing of a device."""
