"""Protocols: a segment index in, splits out. Every choice comes from hashing names and seeds."""
