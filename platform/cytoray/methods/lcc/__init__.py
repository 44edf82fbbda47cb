"""LCC-Net: a cell classifier that doubts its labels."""
