"""Find and read files of events. `reader.py` is the way in."""
