"""The model contract, one training loop, and a file for each network or method."""
