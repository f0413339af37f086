"""Keep a stack on its Git branch. `loop` is the place to start."""
