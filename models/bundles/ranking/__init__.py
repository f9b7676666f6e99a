"""Candidate features and ranker inference, without torch. `ranker.Ranker` is the entry point."""
