"""Carry out the commands that need a stack's files as well as its cluster."""
