"""Prepare and read stores. The only code that knows Zarr."""
