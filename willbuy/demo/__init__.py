"""A generated shop, a local Kafka, and the tour that uses both."""
