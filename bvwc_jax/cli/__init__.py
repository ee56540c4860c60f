"""One absl main per command."""
