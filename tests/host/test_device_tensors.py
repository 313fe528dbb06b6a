import copy
import gc
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

pytestmark = [
    pytest.mark.usefixtures("recording_gpu"),
    pytest.mark.filterwarnings("ignore:.*torch.jit.script"),
]

CUDA = torch.device("cuda", 0)


def ones(*shape, **options):
    return torch.ones(*shape or (4,), device="cuda", **options)


ON_DEVICE = {
    "factory": lambda: torch.arange(4, device="cuda:0"),
    "index as device": lambda: torch.zeros(4, device=0),
    "device object": lambda: torch.zeros(4, device=torch.device(0)),
    "from a list": lambda: torch.tensor([1, 2], device="cuda"),
    "as_tensor": lambda: torch.as_tensor([1, 2], device="cuda"),
    "as_tensor of a device tensor": lambda: torch.as_tensor(ones(), dtype=torch.int32),
    "cuda": lambda: torch.ones(4).cuda(),
    "to": lambda: torch.ones(4).to("cuda", torch.float16, non_blocking=True),
    "to another's place": lambda: torch.ones(4).to(ones()),
    "type_as": lambda: torch.ones(4).type_as(ones()),
    "legacy type": lambda: torch.ones(4).type(torch.cuda.HalfTensor),
    "legacy constructor": lambda: torch.cuda.FloatTensor([1.0]),
    "like": lambda: torch.empty_like(ones()),
    "new": lambda: ones().new_zeros(3),
    "no elements": lambda: ones(0) + 1,
    "view": lambda: ones(4, 4).T[1:].data,
    "operator": lambda: 2 - ones(),
    "with a CPU scalar": lambda: torch.tensor(2.0) * ones(),
    "with CPU indices": lambda: ones()[torch.tensor([0, 1])],
    "named result": lambda: ones(2, 2).max(0).indices,
    "list operand": lambda: torch.cat([ones(), ones()]),
    "functional": lambda: F.cross_entropy(ones(2, 3), ones(2).long()),
    "aten": lambda: torch.ops.aten.add.Tensor(ones(), ones()),
    "sparse": lambda: ones(2, 2).to_sparse().to_dense(),
    "vmap": lambda: torch.vmap(torch.dot)(ones(2, 3), ones(2, 3)),
    "deepcopy": lambda: copy.deepcopy(ones()),
    "pickle": lambda: pickle.loads(pickle.dumps(ones())),
    "module": lambda: torch.nn.Linear(2, 2).cuda().half().weight,
    "module made there": lambda: torch.nn.Embedding(2, 2, device="cuda").weight,
    "module's buffer": lambda: torch.nn.BatchNorm1d(2).to(0).running_var,
    "module's copy": lambda: copy.deepcopy(torch.nn.Linear(2, 2).to("cuda")).bias,
    "from meta": lambda: torch.nn.Linear(2, 2, device="meta").to_empty(device="cuda").bias,
    "cuDNN's layer": lambda: torch.nn.LSTM(4, 4).cuda()(ones(2, 1, 4))[0],
    "TorchScript": lambda: torch.jit.script(torch.nn.ReLU())(ones()),
    "thread": lambda: ThreadPoolExecutor(1).submit(lambda: ones() * 2).result(),
}
ON_HOST = {
    "factory": lambda: torch.ones(4),
    "cpu": lambda: ones().cpu(),
    "like": lambda: torch.ones_like(ones(), device="cpu"),
    "sized by a device scalar": lambda: torch.arange(ones().sum()),
    "list of device scalars": lambda: torch.tensor([ones().sum()]),
    "copy_": lambda: torch.zeros(4).copy_(ones()),
    "pinned": lambda: torch.ones(4, pin_memory=True),
    "module": lambda: torch.nn.Linear(2, 2).cuda().cpu().weight,
}


@pytest.mark.parametrize("way", ON_DEVICE)
def test_a_tensor_is_on_the_device(way):
    tensor = ON_DEVICE[way]()
    assert (tensor.device, tensor.is_cuda, tensor.is_cpu) == (CUDA, True, False)
    assert tensor.get_device() == 0


@pytest.mark.parametrize("way", ON_HOST)
def test_a_tensor_is_on_the_host(way):
    tensor = ON_HOST[way]()
    assert (tensor.device.type, tensor.is_cuda, tensor.is_cpu) == ("cpu", False, True)


def test_moving_copies_and_staying_does_not():
    array = np.zeros(4, np.float32)
    there = torch.as_tensor(array, device="cuda")
    back = there.cpu()
    there += 1
    assert (array.sum(), back.sum().item(), there.sum().item()) == (0, 0, 4)
    assert there.cuda() is there.to("cuda") is there
    assert there.to("cuda", copy=True).data_ptr() != there.data_ptr()


@pytest.mark.parametrize(
    "mix",
    [
        lambda: ones() + torch.ones(4),
        lambda: torch.cat([torch.ones(4), ones()]),
        lambda: torch.tensor(1.0).add_(ones().sum()),
        lambda: torch.nn.Linear(4, 4)(ones()),
        lambda: torch.ones(4)[ones().long()],
        lambda: ones() + torch.zeros(4, device="cuda:1"),
        lambda: torch.randn(4, device="cuda", generator=torch.Generator()),
    ],
)
def test_mixing_devices_fails(mix):
    with pytest.raises(RuntimeError, match="device"):
        mix()


def test_a_device_tensor_prints_its_device_and_refuses_numpy():
    assert repr(ones(2)) == "tensor([1., 1.], device='cuda:0')"
    assert ones().type() == "torch.cuda.FloatTensor"
    with pytest.raises(TypeError, match=r"Use Tensor\.cpu"):
        ones().numpy()


def test_the_default_device_applies():
    with torch.device("cuda"):
        assert torch.nn.Linear(2, 2).weight.is_cuda
        assert not torch.ones(2, device="cpu").is_cuda
    torch.set_default_device("cuda")
    assert torch.tensor([1]).is_cuda and torch.get_default_device() == CUDA
    torch.set_default_device(None)
    assert not torch.ones(2).is_cuda


@pytest.mark.parametrize(
    ("location", "kinds"), [(None, "cuda cpu"), ("cpu", "cpu cpu"), ("cuda", "cuda cuda")]
)
def test_saving_keeps_the_device_unless_it_is_mapped(location, kinds):
    file = io.BytesIO()
    torch.save([ones(), torch.ones(4)], file)
    file.seek(0)
    loaded = torch.load(file, map_location=location)
    assert [tensor.device.type for tensor in loaded] == kinds.split()
    assert [tensor.tolist() for tensor in loaded] == [[1] * 4] * 2


def test_a_subclass_sees_the_device_in_its_torch_function():
    seen = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(torch.empty(1, device="cuda").is_cuda)
            return super().__torch_function__(func, types, args, kwargs)

    result = F.relu(ones().as_subclass(Watched) + 1)
    assert type(result) is Watched and result.is_cuda
    assert seen and all(seen)


class Double(torch.autograd.Function):
    seen = None

    @staticmethod
    def forward(context, x):
        context.save_for_backward(x + 0)
        return x * 2, torch.ones(1, requires_grad=True) * 1

    @staticmethod
    def backward(context, gradient, of_host_output):
        made = torch.zeros(4, device=gradient.device)
        tensors = (gradient, *context.saved_tensors, made, of_host_output)
        Double.seen = [tensor.device.type for tensor in tensors]
        return gradient * 2 + made


double = Double.apply


def test_a_custom_backward_sees_each_gradient_on_its_side():
    x = ones(requires_grad=True)
    (Double.apply(x)[0].cpu() * 3).sum().backward()
    assert Double.seen == ["cuda", "cuda", "cuda", "cpu"]
    assert x.grad.is_cuda and x.grad.tolist() == [6] * 4


def test_an_apply_that_was_bound_before_the_check_sees_the_device():
    double(ones(requires_grad=True))[0].sum().backward()
    assert Double.seen[:3] == ["cuda"] * 3


def test_a_function_used_inside_an_operator_mixes_no_devices():
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x, x + 1)
            return x * 1

        @staticmethod
        def backward(context, gradient):
            return torch.mul(*context.saved_tensors)

    operator = torch.overrides.wrap_torch_function(lambda x: (x,))(lambda x: Scale.apply(x))
    x = ones(requires_grad=True)
    operator(x).sum().backward()
    assert x.grad.is_cuda and x.grad.tolist() == [2] * 4


def test_gradients_land_beside_their_tensors():
    leaf, hooked = torch.ones(4, requires_grad=True), []
    there = leaf.cuda()
    there.register_hook(lambda gradient: hooked.append(gradient.is_cuda))
    gradients = torch.autograd.grad((there * there).sum(), [leaf, there])
    assert [gradient.is_cuda for gradient in gradients] == [False, True]
    assert hooked == [True]


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_recomputes_on_the_device(reentrant):
    x = ones(requires_grad=True)
    block = lambda x: F.dropout(double(x.square())[0] * ones(), 0.5)  # noqa: E731
    y = checkpoint(block, x, use_reentrant=reentrant)
    y.sum().backward()
    assert x.grad.tolist() == (2 * y).tolist()


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}])
def test_a_training_step_matches_the_cpu(options):
    on_host = torch.nn.Linear(4, 2)
    models = [on_host, copy.deepcopy(on_host).cuda()]
    for model in models:
        optimizer = torch.optim.AdamW(model.parameters(), **options)
        model(torch.ones(4, device=model.weight.device)).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
    torch.testing.assert_close(models[1].weight.cpu(), on_host.weight)


def test_autocast_follows_cudas_lists_on_the_device_only():
    layer = torch.nn.Linear(4, 4).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        y = layer(ones())
        assert (y.dtype, y.softmax(0).dtype) == (torch.bfloat16, torch.float32)
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float32
    with torch.autocast("cpu"):
        assert layer(ones()).dtype == torch.float32
    y.sum().backward()
    assert layer.weight.grad.dtype == torch.float32


def test_a_half_product_accumulates_in_float32_and_rounds_once():
    a = ones(1, 4099, dtype=torch.float16)
    out = torch.empty(1, 1, device="cuda", dtype=torch.float16)
    assert torch.mm(a, a.T, out=out) is out and out.item() == (a @ a.T).item() == 4100
    assert torch.mm(a, a.T, out_dtype=torch.float32).item() == 4099
    with pytest.raises(RuntimeError, match="dtype"):
        a @ a.T.float()


def test_the_gradient_of_a_half_convolution_is_rounded_once():
    x, weight = ones(1, 1, 23, 23, dtype=torch.bfloat16), ones(1, 1, 23, 23, dtype=torch.bfloat16)
    settings = None, [1, 1], [11, 11], [1, 1], False, [0, 0], 1, [True, False, False]
    gradient, _, _ = torch.ops.aten.convolution_backward(x, x, weight, *settings)
    assert gradient[0, 0, 11, 11].item() == 528  # The nearest to 23 * 23.


def test_an_operator_that_the_cpu_lacks_in_a_dtype_still_runs():
    x = torch.arange(8.0, device="cuda").reshape(1, 1, 2, 2, 2)
    assert F.avg_pool3d(x.half(), 2).flatten().tolist() == [3.5]
    assert torch.histc(x.long(), 2, 0, 11).tolist() == [6, 2]


def test_attention_runs_when_one_of_cudas_kernels_is_demanded():
    x = ones(1, 1, 4, 8, dtype=torch.float16)
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        assert torch.equal(F.scaled_dot_product_attention(x, x, x), x)


def test_saved_tensors_can_be_kept_in_pinned_memory():
    x = ones(requires_grad=True)
    with torch.autograd.graph.save_on_cpu(pin_memory=True):
        y = (x * x).sum()
    y.backward()
    assert x.grad.is_cuda and x.grad.tolist() == [2] * 4


def test_a_tensor_stays_on_the_device_when_a_cycle_that_held_its_storage_is_collected():
    tensor = ones()
    cycle = [tensor.untyped_storage()]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert tensor.is_cuda


def test_the_device_has_its_own_random_stream():
    torch.manual_seed(1)
    expected = torch.rand(4)
    torch.manual_seed(1)
    state = torch.cuda.get_rng_state()
    first, second = torch.rand(4, device="cuda"), torch.rand(4, device="cuda")
    assert torch.equal(torch.rand(4), expected) and not torch.equal(first, second)
    torch.cuda.set_rng_state(state)
    assert torch.equal(torch.rand(4, device="cuda"), first)


def test_a_device_generator_is_a_seed_and_an_offset():
    generator = torch.Generator(device="cuda").manual_seed(7)
    assert isinstance(generator, torch.Generator) and generator.device == torch.device("cuda")
    assert generator.get_state().view(torch.int64).tolist() == [7, 0]
    draws = [ones().normal_(generator=generator.manual_seed(seed)).tolist() for seed in (7, 7, 8)]
    assert draws[0] == draws[1] != draws[2]
    assert generator.get_offset() > 0


def test_streams_and_events_work():
    side, start, end = torch.cuda.Stream(), torch.cuda.Event(True), torch.cuda.Event(True)
    start.record()
    with torch.cuda.device(0), torch.cuda.stream(side):
        assert torch.cuda.current_stream() == side
    end.record()
    torch.cuda.synchronize()
    assert torch.cuda.current_stream() != side and start.elapsed_time(end) > 0


def test_a_graph_has_no_effect_until_it_is_replayed():
    x, total, graph = ones(), ones(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = (x * 2)[1:]
        total += x
    assert total.tolist() == [1] * 4
    x.fill_(5)
    graph.replay()
    assert (y.tolist(), total.tolist()) == ([10] * 3, [6] * 4)


def test_a_graph_replays_a_backward_pass():
    x, weight, graph = ones(), ones(requires_grad=True), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        (x * weight).square().sum().backward()
    x.fill_(3)
    graph.replay()
    assert weight.grad.is_cuda and weight.grad.tolist() == [18] * 4
