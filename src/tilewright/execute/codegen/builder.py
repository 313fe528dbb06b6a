"""Writes one LLVM function as text, which is several times quicker than llvmlite's objects."""

import ctypes
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")
BYTES = {"i1": 1, "i8": 1, "i16": 2, "i32": 4, "i64": 8}
BYTES |= {"half": 2, "float": 4, "double": 8, "ptr": 8}
_NEUTRAL = {"add": 0, "sub": 0, "or": 0, "xor": 0, "mul": 1, "and": -1}
_NEUTRAL |= {"shl": 0, "lshr": 0, "ashr": 0}
_CACHE_LINE = 64


class Reg(NamedTuple):
    """An LLVM scalar, or a vector of `width` SIMD lanes. `known` is a constant's value."""

    text: str
    type: str
    width: int = 1
    known: float | None = None

    def __str__(self) -> str:
        return f"{vector(self.type, self.width)} {self.text}"

    @property
    def bits(self) -> int:
        return int(self.type[1:]) if self.type[0] == "i" else 8 * BYTES[self.type]


Operand = Reg | float


def vector(kind: str, width: int) -> str:
    return kind if width == 1 else f"<{width} x {kind}>"


def constant(value: float, kind: str, width: int = 1) -> Reg:
    """Integers are wrapped to their signed range, so that true is -1."""
    if kind in ("float", "double"):
        with np.errstate(over="ignore"):
            value = float(np.float32(value) if kind == "float" else value)
        text = "0x" + struct.pack(">d", value).hex()
    else:
        half = 1 << int(kind[1:]) - 1
        value = (int(value) + half) % (2 * half) - half
        text = str(value)
    return Reg(text if width == 1 else f"splat ({kind} {text})", kind, width, value)


def constants(values: Sequence[float], kind: str) -> Reg:
    if len(set(values)) == 1:
        return constant(values[0], kind)
    return Reg(f"<{', '.join(str(constant(value, kind)) for value in values)}>", kind, len(values))


TRUE, FALSE, NULL = constant(1, "i1"), constant(0, "i1"), Reg("null", "ptr")


class IRBuilder:
    """An LLVM function under construction, with common subexpressions merged.

    Operands of unequal width are splat, and a Python number takes the type of the other operand.
    """

    def __init__(self) -> None:
        self.scratch_bytes = 0
        self.vector_width = 1
        self._counts: dict[Reg, int] = {}
        self._globals: dict[str, str] = {}
        self._entry: list[str] = []
        self._body: list[str] = []
        self._exits: dict[str, str] = {}
        self._names = 0
        self._known: dict[Hashable, Any] = {}
        self._temporaries: dict[Hashable, Reg] = {}
        self._fields: dict[tuple[Reg, int], Reg] = {}

    def finish(self, header: str) -> str:
        body = [*self._entry, *self._body, "ret void", *self._exits.values(), "}"]
        return "\n".join([*self._globals.values(), header + " {", "entry:", *body])

    # Instructions

    def emit(self, line: str) -> None:
        self._body.append(line)

    def define(self, text: str, kind: str, width: int = 1, *, in_entry: bool = False) -> Reg:
        self._names += 1
        (self._entry if in_entry else self._body).append(f"%v{self._names} = {text}")
        return Reg(f"%v{self._names}", kind, width)

    def pure(self, text: str, kind: str, width: int = 1) -> Reg:
        return self.remember(text, lambda: self.define(text, kind, width))

    def remember(self, key: Hashable, make: Callable[[], T]) -> T:
        """Reuse what was made under this key at a point that dominates the present one."""
        if key not in self._known:
            self._known[key] = make()
        found: T = self._known[key]
        return found

    def splat(self, value: Reg, width: int) -> Reg:
        if value.width == width:
            return value
        if value.known is not None:
            return constant(value.known, value.type, width)
        first = self.pure(f"insertelement <2 x {value.type}> poison, {value}, i32 0", value.type, 2)
        return self.shuffle(first, [0] * width)

    def alike(self, *operands: Operand) -> list[Reg]:
        regs = [operand for operand in operands if isinstance(operand, Reg)]
        kind, width = regs[0].type, max(reg.width for reg in regs)
        return [self.splat(x if isinstance(x, Reg) else constant(x, kind), width) for x in operands]

    def op(self, name: str, left: Operand, right: Operand) -> Reg:
        a, b = self.alike(left, right)
        if name in _NEUTRAL:
            if b.known == _NEUTRAL[name]:
                return a
            if a.known == _NEUTRAL[name] and name not in ("sub", "shl", "lshr", "ashr"):
                return b
            for side in (a, b):
                if (name, side.known) in (("and", 0), ("mul", 0), ("or", -1)):
                    return side
        return self.pure(f"{name} {a}, {b.text}", a.type, a.width)

    def any_of(self, *flags: Reg) -> Reg:
        return reduce(partial(self.op, "or"), dict.fromkeys(flags), FALSE)

    def any_lane(self, flags: Reg) -> Reg:
        kind = f"i{flags.width}"
        return self.compare("ne", self.pure(f"bitcast {flags} to {kind}", kind), 0)

    def invert(self, value: Reg) -> Reg:
        if value.known is not None:
            return constant(~int(value.known), value.type, value.width)
        return self.op("xor", value, -1)

    def compare(self, predicate: str, left: Operand, right: Operand) -> Reg:
        a, b = self.alike(left, right)
        if predicate == "eq" and a.known is not None and b.known is not None:
            return constant(a.known == b.known, "i1", a.width)
        name = "fcmp" if a.type in ("float", "double") else "icmp"
        return self.pure(f"{name} {predicate} {a}, {b.text}", "i1", a.width)

    def select(self, condition: Reg, yes: Operand, no: Operand) -> Reg:
        a, b = self.alike(yes, no)
        if condition.known is not None or a == b:
            return a if condition.known else b
        width = max(condition.width, a.width)
        a, b = self.splat(a, width), self.splat(b, width)
        return self.pure(f"select {condition}, {a}, {b}", a.type, width)

    def cast(self, name: str, value: Reg, kind: str) -> Reg:
        if value.type == kind:
            return value
        if value.known is not None and name in ("sext", "trunc", "fpext"):
            return constant(value.known, kind, value.width)
        return self.pure(f"{name} {value} to {vector(kind, value.width)}", kind, value.width)

    def bitcast(self, value: Reg, kind: str) -> Reg:
        return self.cast("bitcast", value, kind)

    def as_bits(self, value: Reg) -> Reg:
        return self.bitcast(value, f"i{value.bits}")

    def resize(self, value: Reg, kind: str, *, signed: bool) -> Reg:
        grows = int(kind[1:]) > value.bits
        return self.cast(("sext" if signed else "zext") if grows else "trunc", value, kind)

    def shuffle(self, value: Reg, lanes: Sequence[int]) -> Reg:
        if value.width == 1 or list(lanes) == list(range(value.width)):
            return value
        if len(lanes) == 1:
            return self.pure(f"extractelement {value}, i32 {lanes[0]}", value.type)
        order = ", ".join(f"i32 {lane}" for lane in lanes)
        unused = vector(value.type, value.width) + " poison"
        text = f"shufflevector {value}, {unused}, <{len(lanes)} x i32> <{order}>"
        return self.pure(text, value.type, len(lanes))

    def _callee(self, name: str, returns: str, arguments: Sequence[Reg]) -> str:
        kinds = ", ".join(vector(argument.type, argument.width) for argument in arguments)
        self._globals[name] = f"declare {returns} @{name}({kinds}) nounwind"
        return f"call {returns} @{name}({', '.join(map(str, arguments))})"

    def intrinsic(self, name: str, *operands: Operand, flags: Sequence[Reg] = ()) -> Reg:
        regs = self.alike(*operands)
        kind, width = regs[0].type, regs[0].width
        name = f"llvm.{name}.{_suffix(kind, width)}"
        return self.pure(self._callee(name, vector(kind, width), [*regs, *flags]), kind, width)

    def overflowing(self, name: str, left: Reg, right: Reg) -> tuple[Reg, Reg]:
        """The result of `sadd`, `umul` or the like on scalars, and whether it wrapped."""
        pair = f"{{{left.type}, i1}}"
        call = self._callee(f"llvm.{name}.with.overflow.{left.type}", pair, [left, right])
        extract = f"extractvalue {self.pure(call, pair)}"
        return self.pure(f"{extract}, 0", left.type), self.pure(f"{extract}, 1", "i1")

    def call(self, name: str, *arguments: Reg | int, returns: str = "void") -> Reg:
        """Call the runtime or the C library. A Python integer is passed as an i64."""
        regs = [value if isinstance(value, Reg) else constant(value, "i64") for value in arguments]
        text = self._callee(name, returns, regs)
        if returns != "void":
            return self.define(text, returns)
        self.emit(text)
        return NULL

    # Memory. Truth values are stored as bytes.

    def at(self, base: Reg, kind: str, index: Operand) -> Reg:
        index = index if isinstance(index, Reg) else constant(index, "i64")
        if index.known == 0:
            return base
        return self.pure(f"getelementptr {_stored(kind)}, {base}, {index}", "ptr", index.width)

    def load(self, address: Reg, kind: str, width: int = 1) -> Reg:
        text = f"load {vector(_stored(kind), width)}, {address}, align {BYTES[kind]}"
        loaded = self.define(text, _stored(kind), width)
        return self.compare("ne", loaded, 0) if kind == "i1" else loaded

    def store(self, address: Reg, value: Reg) -> None:
        stored = self.cast("zext", value, _stored(value.type))
        self.emit(f"store {stored}, {address}, align {BYTES[value.type]}")

    def prefetch(self, address: Reg, distance: int) -> None:
        hints = (constant(each, "i32") for each in (0, 3, 1))  # To read, near the core, as data.
        self.call("llvm.prefetch.p0", self.at(address, "i8", distance), *hints)

    def gather(self, base: Reg, kind: str, indices: Reg) -> Reg:
        if indices.width == 1:
            return self.load(self.at(base, kind, indices), kind)
        stored, width = _stored(kind), indices.width
        name = f"llvm.masked.gather.{_suffix(stored, width)}.v{width}p0"
        align, mask = constant(BYTES[kind], "i32"), self.splat(TRUE, width)
        rest = [align, mask, Reg("poison", stored, width)]
        text = self._callee(name, vector(stored, width), [self.at(base, kind, indices), *rest])
        loaded = self.define(text, stored, width)
        return self.compare("ne", loaded, 0) if kind == "i1" else loaded

    def field(self, base: Reg, offset: int) -> Reg:
        """An address at a fixed offset from one that is defined in the entry block."""
        if (base, offset) not in self._fields:
            text = f"getelementptr i8, {base}, i64 {offset}"
            self._fields[base, offset] = self.define(text, "ptr", in_entry=True)
        return self._fields[base, offset]

    def fill(self, shared: Any, **fields: Reg) -> Reg:
        """Set fields of a struct of abi.h, and return its address. Each type has one instance."""
        if shared not in self._temporaries:
            text = f"alloca [{ctypes.sizeof(shared)} x i8], align 8"
            self._temporaries[shared] = self.define(text, "ptr", in_entry=True)
        for name, value in fields.items():
            member = getattr(shared, name)
            assert member.size == BYTES[value.type], name
            self.store(self.field(self._temporaries[shared], member.offset), value)
        return self._temporaries[shared]

    def buffer(self, kind: str, numel: int) -> Reg:
        """Set aside scratch memory. The spare line keeps equal buffers in different cache sets."""
        address = self.field(Reg("%scratch", "ptr"), self.scratch_bytes)
        self.scratch_bytes += (numel * BYTES[kind] // _CACHE_LINE + 1) * _CACHE_LINE
        return address

    def temporary(self, purpose: str, kind: str, numel: int) -> Reg:
        """A buffer whose contents last only until the next operation that has this purpose."""
        key = purpose, numel * BYTES[kind]
        if key not in self._temporaries:
            self._temporaries[key] = self.buffer(kind, numel)
        return self._temporaries[key]

    def data(self, contents: bytes) -> Reg:
        name = f"data{len(self._globals)}"
        escaped = "".join(f"\\{byte:02x}" for byte in contents)
        array = f'[{len(contents)} x i8] c"{escaped}"'
        self._globals[name] = f"@{name} = private constant {array}, align 8"
        return Reg(f"@{name}", "ptr")

    def variable(self, kind: str, width: int = 1, initial: Reg | None = None) -> "Variable":
        address = self.define(f"alloca {vector(kind, width)}", "ptr", in_entry=True)
        if initial is not None:
            self._entry.append(f"store {initial}, {address}")
        return Variable(self, address, kind, width)

    # Control flow

    def label(self) -> str:
        self._names += 1
        return f"b{self._names}"

    def jump(self, label: str) -> None:
        self.emit(f"br label %{label}")

    def branch(self, condition: Reg, yes: str, no: str) -> None:
        self.emit(f"br {condition}, label %{yes}, label %{no}")

    def place(self, label: str) -> None:
        self.emit(f"{label}:")

    def leave_if(self, condition: Reg, function: str) -> None:
        """Call a function that never returns. All such branches to it share one block."""
        call = self._callee(function, "void", [])
        self._exits[function] = f"{function}:\n{call} cold\nunreachable"
        self.branch(condition, function, onward := self.label())
        self.place(onward)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Code that may not run, so nothing after it can reuse its values."""
        outer = len(self._known)
        yield
        while len(self._known) > outer:
            self._known.popitem()

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Code that another call of the function jumps to, while this one is suspended."""
        outer = self._known, self._temporaries
        self._known, self._temporaries = {}, {}
        yield
        self._known, self._temporaries = outer

    @contextmanager
    def when(self, condition: Reg) -> Iterator[None]:
        yes, done = self.label(), self.label()
        self.branch(condition, yes, done)
        self.place(yes)
        with self.scope():
            yield
        self.jump(done)
        self.place(done)

    @contextmanager
    def vectors(self, width: int) -> Iterator[None]:
        """Code that works on `width` lanes at a time."""
        outer, self.vector_width = self.vector_width, width
        yield
        self.vector_width = outer

    def counts_within(self, counter: Reg, mask: int) -> bool:
        return self._counts.get(counter) == mask + 1

    @contextmanager
    def repeat(self, count: Reg | int) -> Iterator[Reg]:
        """Count from 0 up to `count`, which is at least 1."""
        if count == 1:
            yield constant(0, "i64")
            return
        counter, body, done = self.variable("i64"), self.label(), self.label()
        counter.set(0)
        self.jump(body)
        self.place(body)
        with self.scope():
            index = counter.get()
            if isinstance(count, int):
                self._counts[index] = count
            yield index
            counter.set(following := self.op("add nuw nsw", index, 1))
            self.branch(self.compare("ne", following, count), body, done)
        self.place(done)


class Variable(NamedTuple):
    """A value that can be assigned; LLVM turns it into registers."""

    builder: IRBuilder
    address: Reg
    type: str
    width: int

    def get(self) -> Reg:
        text = f"load {vector(self.type, self.width)}, {self.address}"
        return self.builder.define(text, self.type, self.width)

    def set(self, value: Operand) -> None:
        reg = value if isinstance(value, Reg) else constant(value, self.type)
        self.builder.emit(f"store {self.builder.splat(reg, self.width)}, {self.address}")


def _stored(kind: str) -> str:
    return "i8" if kind == "i1" else kind


def _suffix(kind: str, width: int) -> str:
    scalar = {"float": "f32", "double": "f64"}.get(kind, kind)
    return scalar if width == 1 else f"v{width}{scalar}"
