"""Work with a live cluster through the Kubernetes API."""
