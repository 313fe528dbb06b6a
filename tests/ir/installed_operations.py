"""Prints the name of each operation that the installed Triton's front end can emit.

Triton lists them nowhere, so they are found in two ways. Those of `tt` are the strings in its
library that its parser knows as operations. Those of other dialects are found by calling every
method of its IR builder. A call with the wrong kind of argument may abort, so each has a process.
"""

import itertools
import mmap
import os
import re
import resource
import tempfile

from triton._C import libtriton
from triton._C.libtriton import ir

context = ir.context()
ir.load_dialects(context)


def triton_dialect():
    with open(libtriton.__file__, "rb") as file:
        library = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    strings = {found.decode() for found in re.findall(rb"tt\.[a-z_0-9.]+(?=\0)", library)}
    return filter(is_registered, strings)


def is_registered(name):
    with tempfile.NamedTemporaryFile("w") as text, tempfile.TemporaryFile("w+") as errors:
        print(f'"{name}"() : () -> ()', file=text, flush=True)
        os.dup2(errors.fileno(), 2)
        try:
            ir.parse_mlir_module(text.name, context)
        except RuntimeError:
            errors.seek(0)
            return "unregistered operation" not in errors.read()
    return True


def built_by(method):
    """Call a method with each mix of sample arguments, and print the operations that it makes."""
    builder = ir.builder(context)
    module = builder.create_module()
    scalars = builder.get_int16_ty(), builder.get_int32_ty(), builder.get_int64_ty()
    types = [builder.get_block_ty(scalar, [4, 2]) for scalar in scalars]
    signature = builder.get_function_ty([types[1]], [])
    function = builder.get_or_insert_function(module, "probe", signature, "public", False)
    module.push_back(function)
    block = function.add_entry_block()
    builder.set_insertion_point_to_start(block)
    samples = {"value": [block.arg(0)], "type": types, "block": [block], "bool": [False, True]}

    def choices(annotation):
        if annotation.endswith("]"):
            return [[]]
        name = annotation.rpartition(".")[2]
        members = getattr(getattr(ir, name, None), "__members__", {})
        return samples.get(name) or list(members.values())[:1] or ["" if name == "str" else 0]

    call = getattr(builder, method)
    parameters = call.__doc__.partition(") ->")[0].partition("(self")[2]
    for arguments in itertools.product(*map(choices, re.findall(r", \w+: ([^,]+)", parameters))):
        call(*arguments)
    module.walk(lambda op: print(op.get_name(), flush=True))


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for method in dir(ir.builder):
        if method.startswith(("create_", "get_int", "ret")):
            if os.fork() == 0:
                try:
                    built_by(method)
                finally:
                    os._exit(0)
            os.wait()
    print(*triton_dialect(), sep="\n")
