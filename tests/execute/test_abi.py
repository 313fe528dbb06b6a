"""Python, generated code and the C runtime agree on their structs and functions."""

import ctypes
import inspect
import re
import subprocess
from dataclasses import replace

import pytest
from execute.scripts import run
from triton.language.extra import libdevice

from tilewright.execute import abi, library
from tilewright.execute.codegen.kernel import generate
from tilewright.execute.compiled import Variant
from tilewright.host.runtime import marked
from tilewright.ir import Effect

MATH = (
    "log log2 log1p expm1 tanh erf sin cos sinpi cospi rcbrt rhypot norm3d norm4d rnorm3d rnorm4d "
    "normcdf normcdfinv erfcx erfinv erfcinv cyl_bessel_i0 cyl_bessel_i1 add_rz"
)
CALLS_EVERY_FUNCTION = """
    @triton.jit
    def kernel(x_ptr, n):
        at = tl.arange(0, 32)
        x = tl.load(x_ptr + tl.multiple_of(at + n, 16))
        wide, square = x.to(tl.float64), x[:, None] + x[None, :]
        for kind in tl.static_range(4):
            index = x.to((tl.int8, tl.int16, tl.int32, tl.int64)[kind])
            tl.store(x_ptr + at, 0, index > 1)
        while tl.sum(x) > 0:
            x -= 1
        x += tl.load((x_ptr.to(tl.int64) + n).to(x_ptr.dtype)) + tl.histogram(at, 32)
        x += tl.make_tensor_descriptor(x_ptr, [32], [1], [32]).load([0])
        for kind in tl.static_range(3):
            matrix = square.to((tl.int8, tl.float32, tl.float64)[kind])
            x += tl.sum(tl.dot(matrix, matrix), 0).to(tl.float32)
        wide = libdevice.add_rz(libdevice.rcp64h(wide), libdevice.pow(wide, at))
        x += tl.gather(x, at + n, 0)
        tl.store(x_ptr, tl.load(x_ptr + 1))
        tl.store(x_ptr + tl.arange(0, 64), 0)
        tl.assume(n >= 0)
        tl.device_print("", {} + wide)

    triton.set_allocator(lambda size, *_: torch.empty(size, device="cuda", dtype=torch.int8))
    kernel[(1,)](torch.zeros(64, device="cuda"), 0)
"""


def run_compiler(source, option):
    command = ["cc", "-D_GNU_SOURCE", option, "-xc", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert not done.returncode, done.stderr
    return done.stdout


def llvm_type(declaration):
    words = declaration.replace("const ", "").split()
    aliases = {"u64": "i64", "Taint": "i32", "int": "i32"}
    return "ptr" if "*" in declaration else aliases.get(words[0], words[0])


def test_each_field_is_where_the_compiler_puts_it():
    facts = [
        f"__builtin_offsetof({name}, {field}) == {getattr(struct, field).offset}"
        f" && sizeof((({name} *)0)->{field}) == {getattr(struct, field).size}"
        f" && sizeof({name}) == {ctypes.sizeof(struct)}"
        for name, struct in vars(abi.structs).items()
        for field, _ in struct._fields_
    ]
    assert len(facts) > 50
    asserts = "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts)
    run_compiler("".join(each.read_text() for each in abi._HEADERS) + asserts, "-fsyntax-only")


def test_a_misspelt_field_is_an_error():
    with pytest.raises(AttributeError, match="grid_w"):
        abi.structs.Launch(grid_w=1)


def test_a_packer_agrees_with_its_struct_or_is_refused():
    pack = abi.packer(abi.structs.Printed, "program start bytes")
    assert pack(1, 2, 3) == bytes(abi.structs.Printed(program=1, start=2, bytes=3))
    with pytest.raises(AssertionError):
        abi.packer(abi.structs.Printed, "start program bytes")


def defined_functions(*, for_gluon):
    folder = abi.HEADER.parent / "gluon"
    own = set(re.findall(r"tw_\w+", "".join(path.read_text() for path in folder.iterdir())))
    source = run_compiler(library._runtime_source().decode(), "-E")
    # The attribute is that of an inline helper, which is not exported.
    pattern = r"(?<!inline\)\) )\b(\w+ \*?)(tw_\w+|Entry)\(([\w\s,*]*)\)"
    return {
        (name, llvm_type(result), *(llvm_type(x) for x in given.split(",") if x != "void"))
        for result, name, given in re.findall(pattern, source)
        if (name in own) == for_gluon
    }


def called_functions(module, variant):
    text = generate(module, variant)[0].replace("@kernel", "@Entry")
    return {
        (name, result, *(x.split()[0] for x in given.split(",") if x))
        for result, name, given in re.findall(r"(\w+) @(tw_\w+|Entry)\((.*)\)", text)
    }


def test_each_function_is_called_with_the_types_that_c_gives_it():
    signatures = {name: inspect.signature(getattr(libdevice, name)) for name in MATH.split()}
    terms = (f"libdevice.{name}({'x, ' * len(x.parameters)})" for name, x in signatures.items())
    kernel = run(CALLS_EVERY_FUNCTION.format(" + ".join(terms))).last.kernel
    called = set()
    plain = Variant(tracks_taint=False, finds_nans=False, fuses=True, flushes=False)
    for module, variant in (
        (kernel.module, plain),
        (kernel.module, replace(plain, bare=True, sketches=Effect.WRITE)),
        (kernel.module, replace(plain, bare=True, counts=True)),
        (marked(kernel).kernel.module, replace(plain, tracks_taint=True)),
    ):
        called |= called_functions(module, variant)
    integers = {ctypes.c_int: "i32", ctypes.c_int64: "i64", ctypes.c_uint64: "i64"}
    integers[None] = "void"
    for stem in (
        "run",
        "results",
        "reaches",
        "is_full",
        "covers",
        "begin_sketch",
        "begin_counting",
        "multiply",
    ):
        function = getattr(library.load(), name := f"tw_{stem}")
        types = function.restype, *function.argtypes
        called.add((name, *(integers.get(each, "ptr") for each in types)))

    assert called == defined_functions(for_gluon=False)
