"""Figures, pages and short results."""
