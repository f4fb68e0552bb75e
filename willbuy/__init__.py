"""Predict which of a shop's visitors will buy, and what."""
