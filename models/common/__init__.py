"""Code shared by the models: the job protocol, the training loop, monthly arrays, backtests and spatial layers."""
