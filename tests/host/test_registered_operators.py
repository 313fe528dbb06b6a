import functools

import pytest
import torch

ATEN = torch.ops.aten

pytestmark = [
    pytest.mark.usefixtures("recording_gpu"),
    pytest.mark.filterwarnings("ignore:(?s).*Overriding a previously registered kernel"),
]


@pytest.fixture
def aten():
    with torch.library._scoped_library("aten", "IMPL") as library:
        yield library


def marked(like, value):
    assert like.is_cuda
    return torch.full(like.shape, float(value), device=like.device)


def test_a_replaced_cuda_kernel_takes_device_tensors_only(aten):
    aten.impl("add.Tensor", lambda x, y, alpha=1: marked(x, y), "CUDA")
    assert (torch.ones(1, device="cuda") + 7).item() == 7
    assert (torch.ones(1) + 7).item() == 8


def test_a_replacement_ends_with_its_library():
    x = torch.ones(1, device="cuda")
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("neg", lambda x: marked(x, 7), "CUDA")
        assert (-x).item() == 7
    assert (-x).item() == -1


def test_replacements_reach_composite_operators_and_their_parts(aten):
    aten.impl("hstack", lambda tensors: marked(tensors[0], 7), "CUDA")
    aten.impl("mm", lambda a, b: marked(a, 9), "CUDA")
    x = torch.ones(1, 1, device="cuda")
    assert (torch.hstack([x, x]).item(), (x @ x).item()) == (7, 9)


def test_replacements_reach_factories_and_the_backward_pass(aten):
    aten.impl(
        "ones", lambda size, **options: torch.full(size, 7.0, device=options["device"]), "CUDA"
    )
    aten.impl("tanh_backward", lambda gradient, y: marked(gradient, 9), "CUDA")
    x = torch.ones(1, device="cuda", requires_grad=True)
    x.tanh().sum().backward()
    assert (x.item(), x.is_cuda, x.grad.item()) == (7, True, 9)


@pytest.mark.parametrize("device_types", ["cuda", None])
def test_a_custom_operator_sees_the_device(device_types):
    @torch.library.custom_op(
        f"host_test::mark_{device_types}", mutates_args=(), device_types=device_types
    )
    def mark(x: torch.Tensor) -> torch.Tensor:
        return marked(x, 7)

    mark.register_autograd(lambda context, gradient: marked(gradient, 9))
    x = torch.ones(1, device="cuda", requires_grad=True)
    y = getattr(torch.ops.host_test, f"mark_{device_types}")(x)
    y.backward()
    assert (y.is_cuda, y.item(), mark(x).item(), x.grad.item()) == (True, 7, 7, 9)


def test_an_operator_that_decomposes_only_for_tracing_runs_its_own_kernel(aten):
    aten.impl("neg", lambda x: marked(x, 7), "CUDA")
    assert torch.ops.aten.native_batch_norm.default in torch._decomp.decomposition_table
    x = torch.tensor([[1.0], [3.0]], device="cuda")
    result = torch.nn.functional.batch_norm(x, None, None, training=True)
    assert result.round().tolist() == [[-1], [1]]


def test_a_custom_operator_may_default_to_none_for_a_type_that_is_not_optional():
    with torch.library._scoped_library("defaults", "DEF") as library:
        library.define("shift(Tensor x, ScalarType dtype=None, int by=1) -> Tensor")
        library.impl("shift", lambda x, dtype=None, by=1: x + by, "CUDA")
        assert torch.ops.defaults.shift(torch.ones(1, device="cuda"), by=2).item() == 3


def test_derivatives_pass_through_vmap_and_forward_mode_beside_a_replacement(aten):
    aten.impl("neg", lambda x: marked(x, 7), "CUDA")
    x = torch.ones(2, device="cuda", requires_grad=True)
    torch.vmap(lambda each: each * 3)(x).sum().backward()
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(x.detach(), x.grad)
        tangent = torch.autograd.forward_ad.unpack_dual(dual * 2).tangent
    assert (x.grad.tolist(), tangent.tolist()) == ([3, 3], [6, 6])


@pytest.fixture
def declining(aten):
    """A library whose kernels check that they got CUDA tensors, and hand each call back."""
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)

    def decline(op, *args, **kwargs):
        assert args[0].is_cuda
        return op.redispatch(keys, *args, **kwargs)

    for op in (ATEN.clone.default, ATEN.copy_.default, ATEN.mul.Tensor, ATEN.trace.default):
        aten.impl(op, functools.partial(decline, op), "CUDA")


def test_beside_a_replacement_the_other_operators_still_take_what_cudas_take(declining):
    assert torch.histc(torch.tensor([0, 3, 3], device="cuda"), 4, 0, 3).tolist() == [1, 0, 0, 2]
    assert torch.fft.rfft(torch.ones(4, device="cuda").half()).dtype is torch.chalf
    assert torch.eye(2, dtype=torch.bool, device="cuda").trace().item() == 2
    assert torch.zeros(100, device="cuda").topk(2).indices.tolist() == [0, 1]


def test_beside_a_replacement_what_cuda_refuses_is_still_refused(declining):
    x = torch.ones(4, 4, dtype=torch.int32, device="cuda")
    with pytest.raises(NotImplementedError, match="addmm_cuda"):
        x @ x


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_beside_a_replacement_autocast_reaches_the_parts_of_a_composite(declining, mode):
    with mode(), torch.autocast("cuda", torch.bfloat16):
        x = torch.ones(2, 2, 4, dtype=torch.bfloat16, device="cuda")
        assert torch.nn.functional.interpolate(x, scale_factor=2).dtype is torch.float32
        assert (x.float() @ x.float().mT).dtype is torch.bfloat16


def test_a_graph_records_a_call_that_a_replacement_hands_back(declining):
    x, pinned = torch.zeros(2, device="cuda"), torch.ones(2).pin_memory()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        x.copy_(pinned, non_blocking=True)
    pinned.fill_(2)
    graph.replay()
    assert x.tolist() == [2, 2]


def test_a_gradient_that_crosses_to_the_host_is_left_to_the_cpus_kernels(declining):
    leaf = torch.full((2,), 3.0, requires_grad=True)
    (leaf * leaf).cuda().sum().backward()
    assert (leaf.is_cuda, leaf.grad.is_cuda, leaf.grad.tolist()) == (False, False, [6, 6])


def test_beside_a_replacement_a_half_product_has_the_same_bits_and_may_have_an_out(aten):
    a, b = torch.randn(2, 32, 512, device="cuda").half()
    expected = a @ b.T
    aten.impl("neg", lambda x: marked(x, 7), "CUDA")
    assert torch.equal(a @ b.T, expected)
    torch.testing.assert_close(torch.mm(a, b.T, out=torch.empty_like(expected)), expected)
