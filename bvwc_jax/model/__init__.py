"""What users hold: `Model` and `Encoder`, their files, exports and network weights."""
