"""What a worker shows of itself: scores over HTTP, metrics, the dashboard and the status."""
