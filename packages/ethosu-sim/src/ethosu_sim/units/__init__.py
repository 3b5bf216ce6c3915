"""What each part of the NPU computes. Nothing here knows which register a setting came from."""
