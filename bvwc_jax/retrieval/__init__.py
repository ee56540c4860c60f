"""The index, search by example, and near-duplicates."""
