"""Local descriptors."""
