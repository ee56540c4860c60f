"""What users hold and save, its file and its versions, export, and weights."""
