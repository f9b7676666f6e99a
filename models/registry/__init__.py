"""Versioned model storage: the model artifact, its file format, the release history and the job lease."""
