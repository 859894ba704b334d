"""The passes that turn a nest with bound loops into the program of one GPU thread."""
