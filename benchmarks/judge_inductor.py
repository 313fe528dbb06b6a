"""Writes Inductor's own output for problems of KernelBench, at their real sizes, as answers.

    python benchmarks/judge_inductor.py KERNELBENCH FOLDER [--count N]
    python benchmarks/judge_kernelbench.py judge FOLDER --allow-products

The problems are a seeded sample of levels 1 and 2. Those for which Inductor writes no Triton
kernel, or takes constant tensors, are passed over. Nothing is run, so it needs no GPU.
"""

import argparse
import json
import random
import runpy
from pathlib import Path

import torch
from torch._inductor.compile_fx import compile_fx
from torch._inductor.graph import GraphLowering
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import tilewright

MODEL = """

class ModelNew(Model):
    def forward(self, *inputs):
        return call([*self.parameters(), *self.buffers(), *inputs])[0]
"""


class Written(BaseException):
    """Ends a compile as soon as there is source."""


def keep(source):
    raise Written(source)


def output_code(path):
    problem = runpy.run_path(path)
    with torch.device("meta"):
        model, inputs = problem["Model"](*problem["get_init_inputs"]()), problem["get_inputs"]()
    state = {**dict(model.named_parameters()), **dict(model.named_buffers())}
    forms = [(each.shape, each.stride(), each.dtype) for each in (*state.values(), *inputs)]

    def function(*given):
        values = dict(zip(state, given, strict=False))
        return (torch.func.functional_call(model, values, given[len(state) :]),)

    with torch.no_grad():
        with FakeTensorMode(allow_non_fake_inputs=True):
            fakes = [torch.empty_strided(x, y, dtype=dtype, device="cuda") for x, y, dtype in forms]
            graph = make_fx(function)(*fakes)
        if any(node.op == "get_attr" for node in graph.graph.nodes):
            return ""  # Its constants would be further arguments.
        try:
            compile_fx(graph, fakes, config_patches={"force_disable_caches": True})
        except Written as written:
            return written.args[0]
    return ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kernelbench", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=60)
    options = parser.parse_args()
    paths, edits = sorted(options.kernelbench.glob("level[12]/*.py")), {}
    GraphLowering.save_output_code = keep
    with tilewright.check(compile=False):
        for path in random.Random(0).sample(paths, len(paths)):
            try:
                source = output_code(path)
            except Exception as error:
                print(f"{path.name} was not compiled: {error!r:.200}")
                continue
            if "@triton.jit" in source and len(edits) < options.count:
                folder = options.folder / f"{path.parent.name[-1]}_{path.name.partition('_')[0]}"
                folder.mkdir(parents=True, exist_ok=True)
                (folder / "problem.py").write_text(path.read_text())
                (folder / "answer0.py").write_text(f"{path.read_text()}\n\n{source}{MODEL}")
                edits[f"{folder.name}/answer0.py"] = ""
                (options.folder / "edits.json").write_text(json.dumps(edits))
            if len(edits) == options.count:
                break


if __name__ == "__main__":
    main()
