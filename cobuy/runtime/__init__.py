"""Processes, inter-process calls, logging and storage handles, used by every command and role."""
