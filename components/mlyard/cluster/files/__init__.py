"""Reach the files on volumes."""
