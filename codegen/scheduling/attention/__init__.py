"""Attention in one kernel: a softmax joins the sum that it weights, which then goes a tile of keys at a time."""
