"""Run a real Kubernetes of several nodes, with simulated GPUs, in private namespaces on one Linux machine.

`lifecycle` runs on the host. It starts `hub` as the first process of a PID namespace, so that ending it ends all.
"""
