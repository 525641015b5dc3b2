"""A trained model at work: train one on a whole store, apply it to new recordings, export it."""
