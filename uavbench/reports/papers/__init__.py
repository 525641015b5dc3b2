"""The tables and figures of papers, each from one recipe."""
