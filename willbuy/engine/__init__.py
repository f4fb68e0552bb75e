"""Visits, counts, features and scoring, with no Kafka, files or clock."""
