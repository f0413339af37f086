"""Find, download or build the programs that mlyard runs, in one cache outside any checkout."""
