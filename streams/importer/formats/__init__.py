"""Readers for CSV, Excel, Parquet and JSON files. Each exposes its file as a `Table`."""
