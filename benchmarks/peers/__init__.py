"""Peer systems on cobuy's tasks, each tuned as its own documentation advises."""
