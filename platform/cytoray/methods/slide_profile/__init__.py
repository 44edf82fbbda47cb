"""The slide profile: segment nuclei, classify the cell around each, and count."""
