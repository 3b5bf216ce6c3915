"""Outside judges and sample models for the integration tests."""
