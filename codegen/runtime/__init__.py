"""Everything between emitted text and results: compilers, the build cache, and the runners."""
