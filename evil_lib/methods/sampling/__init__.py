"""Which samples count, and how much: the methods that need no group or domain labels."""
