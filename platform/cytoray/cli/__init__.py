"""Options in, results out."""
