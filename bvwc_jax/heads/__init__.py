"""From a feature to a decision: classifiers, the detector, and novelty."""
