"""Attention in one kernel: a softmax joins the sum that it weights, which then goes tile by tile."""
