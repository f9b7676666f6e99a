"""The commands. Each imports heavy modules inside its function, so that `--help` is fast."""
