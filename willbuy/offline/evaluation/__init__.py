"""Score files and frames, and judge predictions and recipes."""
