"""Log files, and all that is kept in the home."""
