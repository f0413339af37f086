"""Run the `mlyard` command as `python -m mlyard`."""

from mlyard.cli.app import main

main()
