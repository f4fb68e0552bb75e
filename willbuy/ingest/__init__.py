"""Turn a shop's records into events, by the same rules for files, topics, HTTP and frames."""
