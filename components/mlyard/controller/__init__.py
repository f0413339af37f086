"""Turn Submissions into Runs, and Runs into JobSets, exactly once. This package runs in the cluster."""
