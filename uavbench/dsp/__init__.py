"""Pure array functions: views, normalisation, noise, activity."""
