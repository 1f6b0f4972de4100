"""From the graph to builtins that the target runs, and from those to schema objects."""
