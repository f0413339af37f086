"""Edit users' files without disturbing their layout."""
