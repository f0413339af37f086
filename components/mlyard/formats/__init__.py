"""Convert other tools' documents to specs. Nothing here does I/O, and nothing is left out without a note."""
