"""`make bench`: the collection beside its rivals, on the real API server. docs/performance.md has the method."""
