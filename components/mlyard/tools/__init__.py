"""Finding, downloading or building the programs that mlyard runs, in one cache outside any checkout."""
