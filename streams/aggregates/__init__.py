"""Pure computations on order lines: totals, the co-purchase graph, tags and the catalog."""
