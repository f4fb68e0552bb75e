"""What earlier visits clicked and bought."""
