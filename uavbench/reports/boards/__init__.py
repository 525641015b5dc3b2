"""Published boards: frozen splits and labels, entries with their predictions, and a table made from them."""
