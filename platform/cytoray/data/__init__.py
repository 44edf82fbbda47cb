"""Users' files to one table of samples, and from there to tiles."""
