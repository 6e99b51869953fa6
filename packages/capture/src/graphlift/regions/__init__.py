"""Tracing the body of `cond`, a loop or a checkpoint into a graph of its own."""
