"""Riemannian structure preservation (MRS-Net, section 3): a teacher that exists only in training."""
