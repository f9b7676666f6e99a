"""Sets to sell: pairs and triples of products that share far more orders than chance explains."""
