"""Offline evaluation: the backtest, its baselines and metrics, and release validation."""
