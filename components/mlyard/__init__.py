"""mlyard: an ML platform on Kubernetes, run from one Git repository."""

import sys

from mlyard import moved

sys.meta_path.append(moved.Importer())
