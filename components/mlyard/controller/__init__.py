"""The controller that runs in the cluster: Submissions to Runs to JobSets, exactly once."""
