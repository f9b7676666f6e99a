"""Parsers that convert the text of table cells to typed values."""
