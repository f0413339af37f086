"""A ServingExperiment searches for a server's best configuration."""
