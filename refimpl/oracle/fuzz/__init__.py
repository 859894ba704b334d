"""The fuzzer: it draws cases, judges a backend on them, and shrinks, groups and saves the failures."""
