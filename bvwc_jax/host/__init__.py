"""Files that are whole or absent, notes and progress bars, and HTML pages."""
