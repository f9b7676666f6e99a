"""Item embeddings, trained with skip-gram on weighted random walks over the co-purchase graph."""
