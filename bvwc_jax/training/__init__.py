"""From images to an encoder and a classifier."""
