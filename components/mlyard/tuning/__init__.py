"""Choose which configuration to measure next, and which one won. Nothing here does I/O."""
