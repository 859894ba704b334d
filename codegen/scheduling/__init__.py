"""Directives that rewrite stages' loops, and the recipes that choose them."""
