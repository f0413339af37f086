"""Read a repository's files as documents that remember their lines."""
