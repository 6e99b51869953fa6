"""Shape rules, keyed by prim and so shared among the libraries.

A rule takes the prim's operands, with an `Operand` for each array and an expression for each int
that may change. It returns the result's shape, or a list of shapes. Whatever it decides, it decides
through `Sizes`, which guards. It may assume that the call succeeds: one that fails raises before
its shape matters. A rule that raises is no rule.
"""

from graphlift.arrays.shapes import elementwise, indexing, products, reductions, views, windows

__all__ = ["elementwise", "indexing", "products", "reductions", "views", "windows"]
