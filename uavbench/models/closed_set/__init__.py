"""Closed-set baselines. Their open-set score is the largest logit. docs/baselines.md lists the deviations."""
