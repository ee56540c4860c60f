"""The pure half of a model, and the whole of training as a function of arrays."""
