"""What predicts, and its file."""
