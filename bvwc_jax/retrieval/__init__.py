"""The image index, search by example, and the table of duplicates."""
