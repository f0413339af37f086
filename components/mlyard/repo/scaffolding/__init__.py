"""Write new files into a repository."""
