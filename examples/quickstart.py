"""Compile a NumPy function, then look at its graph, its guards and its cache."""

import numpy as np

import graphlift

settings = {"temperature": 0.5}


@graphlift.compile
def softmax(scores):
    scaled = scores / settings["temperature"]
    weights = np.exp(scaled - scaled.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


softmax(np.array([[1.0, 2.0, 3.0]]))  # The first call runs the function and records it.
result = softmax(np.array([[3.0, 1.0, 2.0]]))  # This one checks the guards and runs the graph.

print(graphlift.explain(softmax).to_text(details=True))
print(f"\nsecond call: {result.round(3)}, cache hits: {graphlift.stats(softmax).hits}")
