"""What `experiments.classify` needs, and the studies of accuracy."""
