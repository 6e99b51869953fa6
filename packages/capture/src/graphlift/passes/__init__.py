"""Analyses and transformations that all back ends share. They read only the facts of nodes."""
