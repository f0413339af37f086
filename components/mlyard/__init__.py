"""mlyard: an ML platform on Kubernetes, run from one Git repository."""
