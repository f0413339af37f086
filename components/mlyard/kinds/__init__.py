"""Hold a folder for each kind of spec. `protocol` says what a kind provides, and `index` lists them.

This file imports nothing, so that a generator loads only the kinds' models.
"""
