"""Define the `mlyard:source` setting, with which a stack follows a Git branch from inside its cluster."""

from mlyard.model.base import Model


class Source(Model):
    git: str
