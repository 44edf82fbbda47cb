"""ETS: a cell classifier that is trained on five folds in turn."""
