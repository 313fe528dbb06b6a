"""What the emulated GPU cannot show."""

import pytest
import torch
from triton import knobs

import tilewright
from tilewright import ops

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a real GPU")


@tilewright.pointwise
def scaled_sum(x, y, scale):
    return (x + y) * scale


def test_more_than_2_to_the_31_elements():
    x = torch.randint(-50, 50, (2**16 + 1, 2**15 + 1), dtype=torch.int8, device="cuda")
    for y in (x, x[0], x.view(x.shape[::-1]).t()):
        assert torch.equal(ops.add(x, y), x + y)


def test_subnormals_are_kept():
    x = torch.tensor([1e-40], device="cuda")
    for name in ("log", "sqrt", "rsqrt", "ceil", "neg"):
        torch.testing.assert_close(
            getattr(ops, name)(x), getattr(torch, name)(x), atol=0, rtol=1e-6
        )


@pytest.mark.parametrize("backend", ["inductor", "eager"])
def test_torch_compile_traces_a_whole_graph_under_enable(backend):
    def model(x, y):
        return ops.relu(scaled_sum(x * 2, y, 0.5)).sin()

    x, y = torch.randn(2, 64, 64, device="cuda")
    expected = ((x * 2 + y.t()) * 0.5).relu().sin()
    with tilewright.enable():
        actual = torch.compile(model, fullgraph=True, backend=backend)(x, y.t())
    torch.testing.assert_close(actual, expected)


def test_torch_compile_never_drops_a_gradient_silently():
    compiled = torch.compile(lambda x: scaled_sum(x, x, 2) + x, backend="aot_eager")
    with pytest.raises(RuntimeError, match="scaled_sum has no derivative"):
        compiled(torch.ones(4, device="cuda", requires_grad=True)).sum().backward()


def test_torch_compile_does_not_trace_the_kernels_of_code_that_it_skips(calls):
    graphs = []

    @torch.compiler.disable(recursive=False)
    def skipped(x):
        return x.neg()

    def record(graph, inputs):
        graphs.append(graph)
        return graph

    with tilewright.enable(include="neg"):
        result = torch.compile(lambda x: skipped(x), backend=record)(torch.ones(1, device="cuda"))
    assert (result.item(), graphs, len(calls())) == (-1, [], 1)


def test_a_repeated_call_goes_to_the_current_stream():
    x, side = ops.neg(torch.ones(4, device="cuda")), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**8)
        y = ops.neg(x.fill_(3))
    side.synchronize()
    assert y.tolist() == [-3] * 4


def test_a_profiler_sees_repeated_calls():
    x, seen = torch.ones(4, device="cuda"), []
    ops.neg(x)
    knobs.runtime.launch_enter_hook.add(seen.append)
    try:
        ops.neg(x)
    finally:
        knobs.runtime.launch_enter_hook.remove(seen.append)
    assert [each.get()["name"] for each in seen] == ["neg_kernel"]


def test_rows_beyond_2_to_the_31_elements():
    x = torch.randint(-50, 50, (2**16 + 1, 2**15 + 1), dtype=torch.int8, device="cuda")
    x[-1, -3] = 99
    assert ops.argmax(x).item() == x.numel() - 3
    for dim in (0, 1):
        assert torch.equal(ops.amax(x, dim), x.amax(dim))
    assert torch.equal(ops.cat([x, x[:, :5]], 1)[:, :-5], x)


@pytest.mark.parametrize(
    "shape", [(8, 128256), (300, 50257), (4096, 8192), (1000, 1024), (9999, 61)]
)
@pytest.mark.parametrize("name", ["sum", "var", "argmax", "cumsum", "softmax"])
def test_the_default_tilings_are_right_and_give_the_same_bits_each_time(name, shape):
    x = torch.randn(shape, device="cuda")
    for dim in (0, 1):
        first, exact = getattr(ops, name)(x, dim), getattr(torch, name)(x.double(), dim)
        assert (first - exact).abs().max() <= 1e-5 * exact.abs().max()
        assert all(torch.equal(getattr(ops, name)(x, dim), first) for _ in range(5))


def test_a_cuda_graph_replays_a_list_and_a_split_row():
    tensors, graph = (
        [torch.ones(size, device="cuda") for size in (3, 10**6)],
        torch.cuda.CUDAGraph(),
    )
    with tilewright.enable(), torch.cuda.graph(graph):
        torch._foreach_mul_(tensors, 2)
        total = tensors[1].sum()
    graph.replay(), graph.replay()
    assert total.item() == 4e6
