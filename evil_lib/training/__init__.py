"""The one loop, in `loop.py`, and what it needs. Nothing here names a method."""
