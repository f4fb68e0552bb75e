"""What a shop does with the scores."""
