"""A NodePool is a group of like nodes, with the device plugin that offers their GPUs."""
