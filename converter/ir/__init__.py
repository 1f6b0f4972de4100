"""The graph, and the builder through which everything creates nodes."""
