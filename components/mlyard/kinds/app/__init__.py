"""An App is a group of containers that keep running, or that end with one of them."""
