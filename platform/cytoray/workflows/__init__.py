"""What each command does, as typed Python functions."""
