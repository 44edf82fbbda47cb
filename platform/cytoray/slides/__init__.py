"""Opening slides, reading them at any scale, and telling cells from glass."""
