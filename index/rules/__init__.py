"""Applies merchandising rules to the live catalog: which items a request blocks, boosts or pins."""
