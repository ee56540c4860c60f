"""Trains a defect detector from good images alone, and sets its thresholds."""
