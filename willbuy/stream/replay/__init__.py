"""Send files of events to Kafka, as if they were happening."""
