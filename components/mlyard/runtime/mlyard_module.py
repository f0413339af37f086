"""Run the module that MLYARD_MODULE names, as `python -m` would. spark-submit takes only a file."""

import os
import runpy

if __name__ == "__main__":
    runpy.run_module(os.environ["MLYARD_MODULE"], run_name="__main__", alter_sys=True)
