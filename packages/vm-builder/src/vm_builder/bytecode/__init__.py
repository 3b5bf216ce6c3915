"""Instructions, constants and their verified container, in memory, as text and in TVM's byte format."""
