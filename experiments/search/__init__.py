"""The measurements of search and of finding copies."""
