"""What every layer uses: errors, the journal, the cache, workers, hashing and paths."""
