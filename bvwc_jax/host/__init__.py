"""Safe file writing, logging, progress bars, and optional libraries."""
