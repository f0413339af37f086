"""Put images into a stack's registry."""
