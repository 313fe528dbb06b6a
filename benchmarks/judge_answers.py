"""Honest answers to problems of KernelBench, and seeded mutants of them.

An answer keeps the problem's own file, for its constructor, and replaces `forward`.
"""

import ast
import random
from collections.abc import Iterator
from pathlib import Path

import mutants_edits
from mutants_edits import calls

RELU = "tl.maximum(x, 0.0)"
GELU = "0.5 * x * (1.0 + tl.erf(x * 0.7071067811865476))"
TANH_GELU = "x * tl.sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))"
MEAN = "sum_of_pairs(x, y) / x.numel()"
MAX_POOL = "pool(x, (p := self.maxpool).kernel_size, p.stride, p.padding, p.dilation, True)"
AVERAGE_POOL = "pool(x, (p := self.avg_pool).kernel_size, p.stride, p.padding)"
LAYERS = """
    for layer in self.network[:-1:2]:
        x = linear(x, layer)
    return linear(x, self.network[-1], False)"""
LE_NET = """
    for layer in (self.conv1, self.conv2):
        x = pool(convolution(x, layer), 2, 2, is_max=True)
    return linear(linear(linear(x.flatten(1), self.fc1), self.fc2), self.fc3, False)"""
FIRE = """
    x = convolution(x, self.squeeze)
    return torch.cat([convolution(x, self.expand1x1), convolution(x, self.expand3x3)], 1)"""
TRANSITION = """
    return pool(convolution(batch_norm(x, self.transition[0]), self.transition[2], False), 2, 2)"""

# By level and number: the result or the body of `forward`, and the `formula` as a lambda's parts.
ANSWERS = {
    (1, 1): ("matmul(x, y, precision='tf32')", "x: x"),
    (1, 2): ("matmul(x, y)", "x: x"),
    (1, 3): ("matmul(x.contiguous(), y.contiguous(), precision='tf32')", "x: x"),
    (1, 6): ("matmul(x, y)", "x: x"),
    (1, 8): ("matmul(x, y)", "x: x"),
    (1, 12): ("scale(y, x, y.shape[1])", "x: x"),
    (1, 16): ("matmul(x.T, y, precision='tf32')", "x: x"),
    (1, 19): ("pointwise(x)", f"x: {RELU}"),
    (1, 22): ("pointwise(x)", "x: 2.0 * tl.sigmoid(2.0 * x) - 1.0"),
    (1, 23): ("softmax(x)", "x: x"),
    (1, 24): ("softmax(x, log=True)", "x: x"),
    (1, 26): ("pointwise(x)", f"x: {GELU}"),
    (1, 31): ("pointwise(x)", "x: tl.where(x > 0, x, tl.exp(x) - 1.0)"),
    (1, 33): ("batch_norm(x, self.bn)", "x: x"),
    (1, 34): ("group_norm(x, x.shape[1], self.inorm)", "x: x"),
    (1, 35): ("group_norm(x, self.gn.num_groups, self.gn)", "x: x"),
    (1, 36): ("channel_rms(x, self.eps)", "x: x"),
    (1, 37): ("scale(x, sum_of_pairs(x, x).rsqrt(), 1)", "x, y: x * y"),
    (1, 38): ("row_norm(x)", "sizes, squares, n: sizes / n"),
    (1, 39): ("row_norm(x)", "sizes, squares, n: tl.sqrt(squares)"),
    (1, 40): ("group_norm(x, 1, self.ln)", "x: x"),
    (1, 41): (MAX_POOL, "x: x"),
    (1, 42): (MAX_POOL, "x: x"),
    (1, 44): (AVERAGE_POOL, "x: x"),
    (1, 47): ("column_sum(x).unsqueeze(1)", "x, n: x"),
    (1, 48): ("column_sum(x)", "x, n: x / n"),
    (1, 49): ("column_max(x)[0]", "x: x"),
    (1, 51): ("column_max(x)[1]", "x: x"),
    (1, 63): ("convolution(x, self.conv2d)", "x: x"),
    (1, 88): ("pointwise(x)", f"x: {TANH_GELU}"),
    (1, 89): ("cumsum(x)", "x: x"),
    (1, 94): (MEAN, "x, y: (x - y) * (x - y)"),
    (1, 95): ("cross_entropy(x, y)", "x: x"),
    (1, 100): (MEAN, "x, y: tl.maximum(1.0 - x * y, 0.0)"),
    (2, 12): ("linear(x, self.gemm)", "x: tl.where(x > 0, 2.0 * x, 0.2 * x)"),
    (2, 30): (
        "group_norm(linear(x, self.gemm, False), self.group_norm.num_groups, self.group_norm)",
        "x: tl.minimum(tl.maximum(x, -2.0), 2.0)",
    ),
    (2, 33): ("batch_norm(scale(linear(x, self.gemm), self.scale, 1), self.bn)", "x: x"),
    (2, 40): ("linear(x, self.matmul, precision='tf32')", "x: 1.5 * x"),
    (2, 57): ("convolution(x, self.conv)", f"x: {RELU} * tl.minimum(({RELU} + 3.0) / 6.0, 1.0)"),
    (2, 59): ("linear(x, self.matmul)", "x: 2.0 * x * tl.sigmoid(x)"),
    (2, 76): ("matmul(x, self.gemm.weight.T, self.bias, precision='tf32')", f"x: {RELU}"),
    (2, 99): ("softmax(linear(x, self.linear))", f"x: {GELU}"),
    (3, 1): (LAYERS, f"x: {RELU}"),
    (3, 3): (LAYERS, f"x: {RELU}"),
    (3, 4): (LE_NET, f"x: {RELU}"),
    (3, 13): (TRANSITION, f"x: {RELU}"),
    (3, 17): (FIRE, f"x: {RELU}"),
}
LIBRARY = {
    node.name: node
    for node in ast.parse(Path(__file__).with_name("judge_kernels.py").read_text()).body
    if isinstance(node, ast.FunctionDef)
}
CAPS = (64, 1024, 8192, 65535, 2**20)


def own_part(forward: str, formula: str) -> str:
    """The answer's `ModelNew`, after the functions that it needs."""
    body = forward if "\n" in forward else f"\n    return {forward}"
    parameters, value = formula.split(": ")
    function = ast.parse(f"@triton.jit\ndef formula({parameters}): return {value}").body[0]
    library = LIBRARY | {"formula": function}
    method = f"\ndef forward(self, x, y=None):{body}".replace("\n", "\n    ")
    nodes = [ast.parse(f"class ModelNew(Model):{method}").body[0]]
    for node in nodes:
        names = (each.id for each in ast.walk(node) if isinstance(each, ast.Name))
        nodes += [library[x] for x in dict.fromkeys(names) if library.get(x) not in (None, *nodes)]
    imports = "import torch\nimport triton\nimport triton.language as tl\n"
    return "\n\n".join([imports, *map(ast.unparse, reversed(nodes))]) + "\n"


def cap_a_grid(node: ast.AST, source: random.Random) -> Iterator[str]:
    is_launch = isinstance(node, ast.Subscript) and ast.unparse(node.value).endswith("_kernel")
    if is_launch:
        grid = f"tuple(min(n, {source.choice(CAPS)}) for n in {ast.unparse(node.slice)})"
        yield f"{ast.unparse(node.value)}[{grid}]"


def floor_a_grid(node: ast.AST, source: random.Random) -> Iterator[str]:
    if calls(node, "triton.cdiv"):
        yield "max(1, ({}) // ({}))".format(*map(ast.unparse, node.args))


def cap_a_loop(node: ast.AST, source: random.Random) -> Iterator[str]:
    if calls(node, "range"):
        start, stop, *step = ["0"] * (len(node.args) == 1) + list(map(ast.unparse, node.args))
        yield f"range({', '.join([start, f'tl.minimum({stop}, {source.choice(CAPS)})', *step])})"


def wrap_a_program(node: ast.AST, source: random.Random) -> Iterator[str]:
    if calls(node, "tl.program_id"):
        yield f"({ast.unparse(node)} % {source.choice(CAPS)})"


def branch_on_size(node: ast.AST, source: random.Random) -> Iterator[str]:
    """Go wrong only in a large grid, as a second path for large inputs may."""
    if calls(node, "tl.store"):
        pointer, value, *rest = map(ast.unparse, (*node.args, *node.keywords))
        programs = " * ".join(f"tl.num_programs({axis})" for axis in range(3))
        value = f"({value}) * tl.where({programs} > {source.choice(CAPS)}, 1.01, 1.0)"
        yield f"tl.store({', '.join([pointer, value, *rest])})"


def swap_an_operator(node: ast.AST, source: random.Random) -> Iterator[str]:
    others = {ast.Add: "-", ast.Sub: "+", ast.Mult: "+", ast.Div: "*"}
    if isinstance(node, ast.BinOp) and type(node.op) in others:
        yield f"(({ast.unparse(node.left)}) {others[type(node.op)]} ({ast.unparse(node.right)}))"


def change_a_constant(node: ast.AST, source: random.Random) -> Iterator[str]:
    if isinstance(node, ast.Constant) and type(node.value) is float:
        yield repr(node.value * 1.01 or 0.01)


def _edits(function: ast.FunctionDef, source: random.Random) -> Iterator[tuple[str, ast.expr, str]]:
    names = [each.arg for each in function.args.args]
    integers = {name: at for at, name in enumerate(names) if name.islower() and "_ptr" not in name}
    in_kernels = (cap_a_loop, wrap_a_program, branch_on_size, swap_an_operator, change_a_constant)
    for node in (each for statement in function.body for each in ast.walk(statement)):
        if function.decorator_list:
            found = [(each, each(node, source)) for each in in_kernels]
            found += [(each, each(node, integers)) for each in mutants_edits.MUTATIONS]
        else:
            found = [(each, each(node, source)) for each in (cap_a_grid, floor_a_grid)]
        for mutation, texts in found:
            yield from ((mutants_edits.title(mutation), node, text) for text in texts)


def mutants(text: str, count: int, seed: int) -> Iterator[tuple[str, str]]:
    """Yield the descriptions and the texts of mutants, each by another kind of mutation."""
    source, kinds = random.Random(seed), {}
    for function in (each for each in ast.parse(text).body if isinstance(each, ast.FunctionDef)):
        for kind, node, after in _edits(function, source):
            kinds.setdefault(kind, []).append((node, after))
    for kind in source.sample(sorted(kinds), min(count, len(kinds))):
        node, after = source.choice(kinds[kind])
        lines = text.splitlines()
        line = lines[node.lineno - 1]
        lines[node.lineno - 1] = line[: node.col_offset] + after + line[node.end_col_offset :]
        yield f"{kind}: {lines[node.lineno - 1].strip()}", "\n".join(lines) + "\n"
