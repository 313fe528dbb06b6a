import inspect
import resource

import pytest
import torch

from tilewright.host.device.memory import DEVICE

pytestmark = pytest.mark.usefixtures("recording_gpu")


def empty(*shape, **options):
    return torch.empty(*shape or (4,), device="cuda", **options)


def half_written():
    x = empty()
    x[:2] = 1
    return x


def written_by_numpy():
    x = torch.empty(2)
    x.numpy()[:] = 1
    return x


def flags(tensor):
    """Show the storage's elements: `#` for a written one."""
    found = DEVICE.find(tensor).written.flags
    count = tensor.untyped_storage().nbytes() // tensor.element_size()
    return "#" * count if found is None else "".join(".#"[flag] for flag in found)


def index(*values):
    return torch.tensor(values, device="cuda")


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (empty, "...."),
        (lambda: torch.empty_like(index(1, 2)), ".."),
        (lambda: index(1).new_empty(3), "..."),
        (lambda: torch.empty_strided((2,), (2,), device="cuda"), "..."),
        (lambda: torch.zeros(2, device="cuda"), "##"),
        (lambda: torch.empty(2).cuda(), ".."),
        (lambda: torch.empty(2).to("cuda", torch.int8), ".."),
        (lambda: written_by_numpy().cuda(), "##"),
        (lambda: empty() * 0, "####"),
        (lambda: torch.nn.Linear(2, 1, device="cuda").weight, "##"),
        (lambda: half_written().clone(), "##.."),
        (lambda: half_written().to(torch.float16), "##.."),
        (lambda: half_written()[:2].clone(), "##"),
        (lambda: half_written().view(2, 2).T.contiguous(), "#.#."),
        (lambda: half_written().view(2, 2).T.reshape(4), "#.#."),
        (lambda: half_written()[index(3, 0)], ".#"),
        (lambda: torch.cat([torch.ones(1, device="cuda"), half_written()]), "###.."),
        (lambda: torch.zeros(4, device="cuda").copy_(half_written()), "##.."),
    ],
)
def test_a_new_tensor_starts_with_what_its_source_had(make, expected):
    assert flags(make()) == expected


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (lambda x: x.zero_(), "####"),
        (lambda x: x[::2].fill_(1), "#.#."),
        (lambda x: x.data[1:].normal_(), ".###"),
        (lambda x: x.__setitem__(index(0, 3), 1.0), "#..#"),
        (lambda x: x.__setitem__(index(0, 1, 0, 0).bool(), 1.0), ".#.."),
        (lambda x: x.index_put_((index(2),), index(1).float()), "..#."),
        (lambda x: x[2:].copy_(torch.ones(2)), "..##"),
        (lambda x: torch.neg(index(1).float(), out=x[1:2]), ".#.."),
        (lambda x: torch._foreach_zero_([x]), "####"),
        (lambda x: torch.nn.init.uniform_(x), "####"),
        (lambda x: x.view(torch.uint8).zero_(), "####"),
        (lambda x: x.untyped_storage().fill_(0), "####"),
        (lambda x: (x.sum(), x.cpu(), x.view(2, 2).t_()), "...."),
    ],
)
def test_a_write_marks_what_it_reaches(write, expected, inference):
    with torch.inference_mode(inference):
        x = empty()
        write(x)
        assert flags(x) == expected


def test_a_write_leaves_its_source_alone():
    with torch.inference_mode():
        source = empty()
        torch.ones(4, device="cuda").add_(source)
        assert flags(source) == "...."


def test_fresh_floats_are_nan_and_a_copy_remembers_the_allocation():
    x, line = torch.empty(4, device="cuda", dtype=torch.bfloat16), inspect.currentframe().f_lineno
    assert x.isnan().all() and not empty(dtype=torch.int32).any()
    place = DEVICE.find(x.clone()).written.allocated_at
    assert (place.file, place.line) == (__file__, line)


def test_gigabytes_that_are_barely_touched_cost_little():
    def faults():
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt

    before = faults()
    x = empty(2**30)
    x[5] = 1
    assert x[:8].clone().tolist() == [0, 0, 0, 0, 0, 1, 0, 0]
    assert faults() - before < 500  # one pass over the flags alone takes 512 huge pages
