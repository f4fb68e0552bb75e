"""The numbers that describe a visit to a model."""
