"""All that talks to Kafka or serves HTTP."""
