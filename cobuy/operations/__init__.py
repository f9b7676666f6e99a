"""Tasks on the data of a shop, independent of the interface that requests them."""
