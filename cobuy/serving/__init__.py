"""The serve role: a recommender that follows new orders and releases while it answers lookups."""
