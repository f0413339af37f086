"""Observe what a stack runs."""
