"""Training of a bundles release, with torch. `pipeline.train_model` is the entry point."""
