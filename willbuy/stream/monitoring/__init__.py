"""What the workers have done, and whether all is well."""
