"""The type of each column, and how its cells are parsed."""
