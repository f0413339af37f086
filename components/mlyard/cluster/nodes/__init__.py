"""Measure what the cluster's nodes offer."""
