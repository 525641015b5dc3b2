"""BurstNet, our own model. docs/burstnet.md gives its design and what each part earns."""
