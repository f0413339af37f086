"""Name mlyard's custom resources and their labels. Rendering, the controller and the commands share these."""

from mlyard.api.resources import Key, Labels, Object, Phase

__all__ = ["Key", "Labels", "Object", "Phase"]
