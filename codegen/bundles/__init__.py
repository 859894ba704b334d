"""A program as a folder that builds and runs without Python: its text, a checked entry, and its weights."""
