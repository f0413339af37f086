"""Report what a change to a stack costs. Effects are read from Kubernetes objects, and causes from fields."""
