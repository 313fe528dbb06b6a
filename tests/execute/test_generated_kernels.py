"""Random kernels. The same source runs on the executor, and on a `tl` that is made of PyTorch."""

import math
import random
from types import SimpleNamespace

import pytest
import torch
from execute.scripts import define

import tilewright

SEEDS = range(48)
SLABS = 8  # Of the input. A program starts at its own, and a loop may advance by four.
BINARY = [
    "{} + {}",
    "{} - {}",
    "clamp({}) * clamp({})",
    "tl.maximum({}, {})",
    "tl.where({0} > {1}, {1}, {0} + 1)",
]
RANGES = ["3", "pid", "pid, 4", "1, pid + 2, 2", "pid, 0, -1"]
HEADER = """
@triton.jit
def clamp(x):
    return tl.minimum(tl.maximum(x, -9), 9)

@triton.jit
def kernel(x_ptr, out_ptr, rows, columns, slab_stride, row_stride, column_stride):
    pid = tl.program_id(0) + tl.program_id(1) * tl.num_programs(0)
    m, n = tl.arange(0, {})[:, None], tl.arange(0, {})[None, :]
    inside = (m < rows) & (n < columns)
    first = x_ptr + pid * slab_stride + m * row_stride + n * column_stride
    v0 = tl.load(first, inside, 2)
"""


def reference(memory=None, ids=(0, 0), grid=(1, 1)):
    """The globals with which a kernel's source is one program in PyTorch. A pointer is an index
    of `memory`."""

    def atomic(combine):
        def update(pointer, value, mask=True):
            old = memory[pointer]
            memory[pointer] = torch.where(torch.as_tensor(mask), combine(old, value), old)
            return old

        return update

    tl = SimpleNamespace(
        **{name: getattr(torch, name) for name in ("arange", "where", "permute", "reshape")},
        **{name: value for name, value in vars(torch).items() if isinstance(value, torch.dtype)},
        program_id=ids.__getitem__,
        num_programs=grid.__getitem__,
        maximum=torch.clamp_min,
        minimum=torch.clamp_max,
        sum=lambda x, axis=None, keep_dims=False: x.sum(axis, keep_dims, dtype=x.dtype),
        max=lambda x, axis, keep_dims: x.amax(axis, keep_dims),
        cumsum=lambda x, axis: x.cumsum(axis, dtype=x.dtype),
        join=lambda x, y: torch.stack([x, y], -1),
        split=lambda x: x.unbind(-1),
        flip=torch.Tensor.flip,
        trans=torch.t,
        dot=lambda a, b: a.double() @ b.double(),
        load=lambda pointer, mask, other: memory[pointer * mask].where(mask, other),
        store=atomic(lambda old, new: new),
        atomic_xchg=atomic(lambda old, new: new),
        atomic_add=atomic(torch.add),
        atomic_max=atomic(torch.maximum),
        atomic_min=atomic(torch.minimum),
    )
    return {"tl": tl, "triton": SimpleNamespace(jit=lambda function: function)}


class RandomKernel:
    """Its `source` writes `size` elements of the output. A scope maps names to their shapes."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.choose = self.random.choice
        self.dtype = self.choose(["int32", "int64", "float64"])
        self.tile = tuple(2 ** self.random.randint(0, 6) for _ in range(2))
        self.grid = self.choose([(1, 1), (2, 1), (4, 1), (2, 2), (1, 3)])
        self.size = self.count = 0
        self.lines = HEADER.format(*self.tile).splitlines()
        scope = self.block({"v0": self.tile}, 1, self.random.randint(2, 7))
        text = "\n".join(self.lines)
        for name in scope:
            if text.count(name) == 1 or name == list(scope)[-1]:
                self.emit(1, f"tl.store({self.output(name, scope[name], shared=False)})")
        self.source = "\n".join(self.lines)

    def emit(self, depth, line):
        self.lines.append("    " * depth + line)

    def assign(self, depth, expression):
        self.count += 1
        self.emit(depth, f"v{self.count:02} = {expression}")
        return f"v{self.count:02}"

    def output(self, name, shape, *, shared):
        """Fresh addresses, for all programs or for each, and the value for them."""
        start, numel = self.size, math.prod(shape)
        self.size += numel * (1 if shared else math.prod(self.grid))
        pointer = f"out_ptr + {start} + pid * {0 if shared else numel} + tl.arange(0, {numel})"
        return f"{pointer}, tl.reshape({name}, ({numel},))"

    def pick(self, scope):
        return self.choose([*scope.items(), *[*scope.items()][-1:] * len(scope)])

    def block(self, scope, depth, length):
        scope = dict(scope)
        for _ in range(length):
            kind = self.choose(["value"] * 5 + ["atomic"] + ["for", "while", "if"] * (depth < 3))
            name, shape = self.pick(scope)
            if kind == "value":
                expression, shape = self.expression(scope)
                scope[self.assign(depth, expression)] = shape
            elif kind == "atomic":
                scope |= self.atomic(depth, name, shape)
            else:
                carried = {self.assign(depth, f"{name} + {n}"): shape for n in range(2)}
                scope |= carried
                self.control_flow(kind, scope, depth, *carried)
            if depth == 1 and self.random.random() < 0.05:
                self.emit(1, "if pid == 1:\n        return")
        return scope

    def control_flow(self, kind, scope, depth, x, y):
        """Run a block that updates `x` and `y`, and in a loop also advances a tile of pointers."""
        if kind == "if":
            condition = self.choose(["pid % 2 == 0", f"tl.sum({self.pick(scope)[0]}) > 9"])
            for line in [f"if {condition}:", "else:"][: self.random.randint(1, 2)]:
                self.emit(depth, line)
                self.update(scope, depth + 1, x, y)
            return
        pointers, index = self.assign(depth, "first"), f"i{self.count}"
        if kind == "for":
            self.emit(depth, f"for {index} in range({self.choose(RANGES)}):")
        else:
            self.emit(depth, f"{index} = pid * 0")
            self.emit(depth, f"while {index} < pid:")
            self.emit(depth + 1, f"{index} = {index} + 1")
        self.emit(depth + 1, f"{pointers} = {pointers} + slab_stride")
        loaded = self.assign(depth + 1, f"tl.load({pointers}, inside, 1) + {index}")
        self.update(scope | {loaded: self.tile}, depth + 1, x, y)

    def update(self, scope, depth, x, y):
        name, shape = [*self.block(scope, depth, self.random.randint(0, 2)).items()][-1]
        term = f"clamp({name})" if shape == scope[x] else f"tl.sum(clamp({name}))"
        # The second form reads each carried value after the other's new one is known.
        self.emit(depth, self.choose([f"{x} = {x} + {term}", f"{x}, {y} = {y} - {term}, {x}"]))

    def atomic(self, depth, name, shape):
        """Programs share addresses only if the order of their updates does not show."""
        commuting = ["add"] if self.dtype == "float64" else ["add", "max", "min"]
        if self.choose([False, True]):
            mask = f"tl.arange(0, {math.prod(shape)}) % 3 != pid"
            target = self.output(name, shape, shared=True)
            self.emit(depth, f"tl.atomic_{self.choose(commuting)}({target}, {mask})")
            return {}
        target = self.output(name, shape, shared=False)
        old = f"tl.atomic_{self.choose([*commuting, 'xchg'])}({target})"
        return {self.assign(depth, f"tl.reshape({old}, {shape})"): shape}

    def expression(self, scope):
        """Return an expression of earlier values, and its shape."""
        name, shape = self.pick(scope)
        axis, numel = self.random.randrange(len(shape)), math.prod(shape)
        rows = 2 ** self.random.randrange(numel.bit_length())
        fitting = [
            other
            for other, theirs in scope.items()
            if len(theirs) == len(shape)
            and all(1 in pair or pair[0] == pair[1] for pair in zip(shape, theirs, strict=True))
            and math.prod(map(max, shape, theirs)) <= 2**13
        ]
        choices = [
            *(self.choose(BINARY).format(name, self.choose([name, *fitting])) for _ in range(2)),
            f"tl.{self.choose(['sum', 'max'])}({name}, {axis}, keep_dims=True)",
            f"tl.cumsum({name}, {axis})",
            f"tl.permute({name}, {tuple(self.random.sample(range(len(shape)), len(shape)))})",
            f"tl.reshape({name}, {(rows, numel // rows)})",
            *[f"tl.join({name}, {name} + 1)"] * (len(shape) < 4),
            *[f"tl.split({name})[1]"] * (len(shape) > 1 and shape[-1] == 2),
            *[f"tl.flip({name}, {axis})"] * (shape[axis] > 1),
            *([self.dot(scope, name, numel)] * 2 if numel >= 32 else []),
        ]
        text = self.choose(choices)
        zeros = {name: torch.zeros(shape) for name, shape in scope.items()}
        return text, tuple(eval(text, reference() | zeros | {"clamp": abs}).shape)

    def dot(self, scope, name, numel):
        """A product of small integers, which is exact in every type."""
        other = self.choose([each for each in scope if math.prod(scope[each]) == numel])
        depth = max(32, numel // self.choose([4, 16, 64]))
        kind = self.choose(["int8", "float16", "bfloat16", "float32", "float64"])
        a, b = (f"clamp({each}).to(tl.{kind})" for each in (name, other))
        tall, wide = (depth, numel // depth), (numel // depth, depth)
        b = self.choose([f"tl.reshape({b}, {tall})", f"tl.trans(tl.reshape({b}, {wide}))"])
        return f"tl.dot(tl.reshape({a}, {wide}), {b}).to(tl.{self.dtype})"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_kernel_agrees_with_pytorch(seed):
    kernel, generator = RandomKernel(seed), torch.Generator().manual_seed(seed)
    rows, columns = (kernel.random.randint(1, extent) for extent in kernel.tile)
    shape, dtype = (SLABS, rows, columns + seed % 3), getattr(torch, kernel.dtype)
    x = torch.randint(-3, 4, shape, generator=generator, dtype=dtype)
    x = x.mT.contiguous().mT if kernel.choose([False, True]) else x
    out = torch.randint(-3, 4, (kernel.size,), generator=generator, dtype=dtype)
    sizes = rows, columns, *x.stride()

    memory = torch.cat([x.as_strided([x.numel()], [1]), out])
    for ids in torch.cartesian_prod(*map(torch.arange, kernel.grid)).tolist():
        exec(kernel.source, names := reference(memory, ids, kernel.grid))
        names["kernel"](0, x.numel(), *sizes)

    # Looking for NaNs selects the variant of the code that tracks taint.
    with tilewright.check(compile=False, nan=kernel.choose([False, True])) as report:
        out = out.cuda()
        define(kernel.source)["kernel"][kernel.grid](x.cuda()[..., :columns], out, *sizes)
        got = out.cpu()
    assert report.ok, f"{report}\n{kernel.source}"
    assert torch.equal(got, memory[x.numel() :]), kernel.source


@pytest.mark.parametrize(
    "feature", ["for ", "while ", "else:", "return\n", "tl.dot", "  tl.atomic", "(tl.atomic"]
)
def test_several_kernels_with_several_programs_have_each_feature(feature):
    kernels = map(RandomKernel, SEEDS)
    assert sum(feature in each.source and each.grid != (1, 1) for each in kernels) >= 3
