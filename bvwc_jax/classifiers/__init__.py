"""One-vs-rest SVMs with the squared hinge loss."""
