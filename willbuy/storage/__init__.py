"""All that is kept in the home, and a worker's state."""
