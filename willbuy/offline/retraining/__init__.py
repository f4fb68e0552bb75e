"""Rounds of retraining: what to train on, and whether the result may serve."""
