"""A real Kubernetes of several nodes in private namespaces on one Linux machine, with simulated GPUs.

`lifecycle` runs on the host. It starts `hub` as the first process of a PID namespace, so that ending it ends all.
"""
