"""The in-memory catalog of a server, and the indexes over it."""
