"""Candidate generation. `generator.CandidateGenerator` is the entry point."""
