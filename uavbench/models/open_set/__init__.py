"""Open-set baselines. docs/baselines.md lists the deviations from their sources."""
