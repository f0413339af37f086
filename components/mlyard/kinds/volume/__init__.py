"""A Volume is storage that outlives pods."""
