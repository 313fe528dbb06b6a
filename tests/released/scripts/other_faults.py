"""One fault of each kind that `data/faults.py` lacks, then a launch that cannot be checked."""

import contextlib

import torch
import triton
import triton.language as tl


@triton.jit
def overflow(x_ptr, stride):
    tl.store(x_ptr + (tl.program_id(0) * stride) // stride, 1.0)


@triton.jit
def assertion(x_ptr):
    tl.device_assert(tl.load(x_ptr) < 0)


@triton.jit
def hang(flag_ptr):
    while tl.atomic_add(flag_ptr, 0) == 0:
        pass


@triton.jit
def nan(x_ptr):
    tl.store(x_ptr, tl.log(-tl.load(x_ptr)))


@triton.jit
def descriptor(x_ptr, pitch):
    rows = tl.make_tensor_descriptor(x_ptr, [4, 4], [pitch, 1], [4, 4])
    rows.store([0, 0], rows.load([0, 0]))


@triton.jit
def resources():
    pass


@triton.jit
def not_a_power_of_two():
    tl.arange(0, 3)


@triton.autotune([triton.Config({"STEP": 1}), triton.Config({"STEP": 2})], key=[])
@triton.jit
def accumulate(total_ptr, STEP: tl.constexpr):
    tl.atomic_add(total_ptr, 1.0)


@triton.jit
def assembly(x_ptr):
    tl.inline_asm_elementwise("ld.global.b32 $0, [$1];", "=r,l", [x_ptr], tl.int32, False, 1)


def ones():
    return torch.ones(64, device="cuda")


triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
overflow[(3,)](ones(), 2**30)
assertion[(1,)](ones())
hang[(1,)](torch.zeros(1, dtype=torch.int32, device="cuda"))
nan[(1,)](ones())
descriptor[(1,)](ones(), 5)
resources[(1,)](num_warps=64)
with contextlib.suppress(triton.CompilationError):
    not_a_power_of_two[(1,)]()
accumulate[(1,)](ones())
assembly[(1,)](ones())
