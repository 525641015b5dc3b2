"""Users' own models: a short class, a `torch.nn.Module`, or a scikit-learn estimator."""
