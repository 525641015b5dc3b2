"""Plan runs, skip finished ones, and score them."""
