"""Decide what to do from what was observed. Nothing here calls the API or reads a clock."""
