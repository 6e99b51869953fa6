"""Array operations become nodes.

An operation runs on the real arrays, so its result's metadata is at hand. The hard part is to know
whether that metadata will be the same on a later call, since a real result doesn't show what it
depended on. The recorder does a dependence analysis for that. Every result has *needs*:

- **Static**, an empty set: guards fix the metadata of every operand, the adapter vouches that the
  result's follows from theirs, and no run-time value stands where it could steer a size.
- **Symbolic**, a set of inputs: as before, except for the dynamic sizes or changing numbers of
  those inputs. A shape rule can say how; failing that, specialising makes the result static.
- **Data-dependent**, None: the adapter doesn't vouch for the operation, or an array's elements may
  steer a size. Only the running graph knows the sizes.

Needs flow from operands to results. Beside them, a result is *typed* if its class, dtype and rank
can't change even where its sizes can, for which its prim must vouch: see `typed.py`.
"""
