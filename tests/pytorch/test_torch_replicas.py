"""The worker can read a graph that enters a transform or chooses a kernel."""

import pytest
from harness import like_plain

from graphlift.extend import Original, Replica

torch = pytest.importorskip("torch")
attention = pytest.importorskip("torch.nn.attention")


def test_a_graph_with_torch_s_bindings_has_a_replica():
    sizes = []

    def backend(graph, specs):
        replica = Replica(Original(graph, "torch", lambda _: None).message)
        sizes.append((len(replica.graph.nodes), len(graph.nodes)))
        return graph.to_callable()

    def program(x):
        with attention.sdpa_kernel(attention.SDPBackend.MATH):
            return torch.func.vmap(torch.func.grad(lambda row: row.sin().sum()))(x)

    like_plain(program, lambda call: (torch.randn(2, 3),), backend=backend)
    ((copied, recorded),) = sizes
    assert copied == recorded
