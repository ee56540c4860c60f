"""The measurements of detectors, thresholds and novelty."""
