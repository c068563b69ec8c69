"""Per task: the encoded data, its folds and its metrics."""
