"""Predictors, calibration, and the decision which items to name."""
