"""Text to rows of ids, in the graph: words, pieces, windows, packing."""
