"""One run: what to run, where it is stored, and what came of it."""
