"""Training jobs and their models. A job reads a snapshot and writes a release to the registry."""
