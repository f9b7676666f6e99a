"""The model that recommends items for a cart.

Each subpackage imports only those before it: `data` holds orders, `retrieval` generates candidates, `ranking` scores
them, and `training` builds a release. Only `training` imports torch.
"""
