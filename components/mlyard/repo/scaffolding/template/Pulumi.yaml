name: $NAME
description: An ML platform on Kubernetes, made by mlyard
runtime:
  name: python
  options:
    # Runs the Python that `mlyard env` names, which is the one that has mlyard.
    toolchain: pip
stackConfigDir: stacks
