"""Forecasts next month's units for each cell (a region and a category) with a spatial graph network."""
