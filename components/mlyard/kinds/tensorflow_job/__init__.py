"""A TensorFlowJob runs a program once on a TensorFlow cluster."""
