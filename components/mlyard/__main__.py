"""`python -m mlyard` is the `mlyard` command."""

from mlyard.cli.app import main

main()
