"""What stored files mean: the tag of each class, and migrations from earlier versions."""
