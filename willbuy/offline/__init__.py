"""Training, tuning and evaluation."""
