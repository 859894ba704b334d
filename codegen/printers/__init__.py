"""From loop IR to text. `statements` and `expressions` are the C-family base of the other modules."""
