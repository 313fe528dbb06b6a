"""Memory operations: the addresses, the mask and the data are laid out for `tw_access`."""

from tilewright.execute.abi import LEAST_STREAMED, SiteFlag, structs
from tilewright.execute.codegen import floats, intervals, strides, taints, tiles
from tilewright.execute.codegen.builder import BYTES, FALSE, NULL, TRUE, IRBuilder, Reg, constant
from tilewright.execute.codegen.context import PROGRAM, Context, Lowerings
from tilewright.execute.codegen.lowered import Lowered, Runs, if_possible, worst
from tilewright.execute.codegen.tiles import Tile
from tilewright.execute.facts import KernelFacts
from tilewright.ir import InPlace, Op, closure, in_place
from tilewright.ir.simplify import Action

_LEAST_PLACED_BITS, _LONG_RUN = 6, 8


def _site(context: Context, op: Op, update: InPlace | None, pointer: Lowered) -> int:
    access, facts, kind = op.access, context.facts, op.ptr.type
    consumers = facts.consumers(op.result) if access.action == Action.LOAD else None
    spreads = consumers is None or any(each.ptr.type.shape != kind.shape for each in consumers)
    stores, awaited, followed = access.action == Action.STORE, [], []
    if stores:
        awaited = facts.accesses_among(facts.backward_slice(op.operands))
        followed = facts.accesses_among(closure([op.value], facts.elementwise_inputs))
    copies = stores and facts.is_copy(op.value)
    is_wide_float = kind.pointee.is_float and kind.pointee.bits > 8
    flags = {
        SiteFlag.COPIES: copies,
        SiteFlag.COMPUTED: op.value is not None and is_wide_float and not copies,
        SiteFlag.PADS: not context.variant.bare and facts.padding_may_escape(op),
        SiteFlag.BFLOAT: kind.pointee.element == "bf16",
        SiteFlag.SPREADS: spreads,
        SiteFlag.TIMED: access.timed,
        SiteFlag.DESCRIBED: access.through == "descriptor",
        SiteFlag.OVERWRITTEN: facts.is_overwritten(op),
    }
    return context.site(
        op,
        shape=kind.shape,
        action=access.action,
        item_bytes=kind.pointee.item_bytes,
        update=access.update or 0,
        ordering=access.flags | context.fenced.get(op, 0),
        flags=sum(flag for flag, holds in flags.items() if holds),
        bit=_bit(facts, op),
        follows=sum(_bit(facts, load) for load in followed),
        details={
            "through": access.through,
            "masked": op.mask is not None,
            "op_id": op.id,
            "one address": not pointer.data.varies,
            "waits for": [load.id for load in awaited],
            "consumers": None if consumers is None else tuple(each.id for each in consumers),
            "update": update and {**update._asdict(), "load": update.load.id},
        },
    )


def _bit(facts: KernelFacts, access: Op) -> int:
    """Only the first 63 accesses get one. For the others, conflicts.c takes its slower path."""
    return (1 << facts.accesses.index(access)) % (1 << 63)


def _addresses(b: IRBuilder, pointer: Lowered, item_bytes: int, tainted: Reg) -> dict[str, Reg]:
    """The fields of an Access that say where it goes. If `tainted`, a row is one element."""
    assert pointer.buffer_id is not None
    data, ids = pointer.data, pointer.buffer_id
    along, step = strides.rows(b, pointer)
    # Rows across the tile are worth having only if they are adjacent in memory.
    if ids.uniform is None or (along.start and step.known != item_bytes):
        along = range(0)
    buffers = {
        "buffer": ids.uniform or constant(0, "i32"),
        "buffers": NULL if ids.uniform else tiles.in_memory(b, ids, "buffers"),
    }
    if pointer.runs and ids.uniform and not along:
        return _addresses_of_runs(b, data, pointer.runs) | buffers
    others = range(data.bits - len(along))
    origins = [*others[: along.start], *[tiles.ZERO] * len(along), *others[along.start :]]
    rows = tiles.in_memory(b, tiles.moved(data, len(others), origins), "rows")
    width, stride = constant(1 << len(along), "i64"), constant(1 << along.start, "i64")
    if along and tainted != FALSE:
        each = b.temporary("addresses", "i64", data.numel)
        with b.when(tainted):
            tiles.write(b, data, each)
        rows = b.select(tainted, each, rows)
        width, stride = b.select(tainted, 1, width), b.select(tainted, 1, stride)
    return {"rows": rows, "width": width, "step": step, "stride": stride} | buffers


def _addresses_of_runs(b: IRBuilder, data: Tile, runs: Runs) -> dict[str, Reg]:
    """Each run is a row, unless they are so short that vectors give all addresses sooner."""
    rows, is_long = b.temporary("rows", "i64", data.numel), b.compare("uge", runs.length, _LONG_RUN)
    with b.when(is_long), b.repeat(b.op("udiv", data.numel, runs.length)) as row:
        first = tiles.bits_of(b.op("mul", row, runs.length), data.bits)
        b.store(b.at(rows, "i64", row), data.at(b, first))
    with b.when(b.invert(is_long)):
        tiles.write(b, data, rows)
    width, step = b.select(is_long, runs.length, 1), strides.value_of(b, runs.step)
    return {"rows": rows, "width": width, "step": step, "stride": constant(1, "i64")}


def _data(context: Context, site: int, pointer: Lowered, value: Tile, is_irregular: Reg) -> Reg:
    """Compute what is written. One long row goes straight to its place, if the runtime agrees."""
    assert pointer.buffer_id is not None
    b, ids = context.b, pointer.buffer_id
    along, step = strides.rows(b, pointer)
    is_one_row = ids.uniform and len(along) == value.bits >= _LEAST_PLACED_BITS
    if value.address or not is_one_row or context.sites[site].action != Action.STORE:
        return tiles.in_memory(b, value, "data")
    is_dense = b.compare("eq", step, BYTES[value.type])
    is_plain = b.cast("zext", b.op("and", is_dense, b.invert(is_irregular)), "i32")
    first = ids.first(b), pointer.data.first(b)
    spare = b.temporary("data", value.type, value.numel)
    place = b.call("tw_place", PROGRAM, site, *first, is_plain, spare, returns="ptr")
    return tiles.write(b, value, place, streams=value.numel >= LEAST_STREAMED)


def _mask(b: IRBuilder, mask: Tile, needed: Reg, result: Reg, fill: Tile | None) -> Reg:
    """If `needed`, write the mask to memory, and `fill` to the result for masked-off elements."""
    if needed.known == 0:
        return NULL
    address = b.temporary("mask", "i1", mask.numel)
    with b.when(needed), tiles.sweep(b, mask.bits) as point:
        tiles.put(b, address, point, mask.at(b, point))
        if fill is not None:
            tiles.put(b, result, point, fill.at(b, point))
    return b.select(needed, address, NULL)


def _access_item(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    """A plain load or store of one element with no taint, which needs no struct Access."""
    b, given = context.b, op.named(operands)

    def scalar(x: Lowered | None, kind: str, default: int = 0) -> Reg:
        bits = b.as_bits(x.data.at(b, ())) if x else constant(default, kind)
        return b.cast("zext", bits, kind)

    site = _site(context, op, None, given.ptr)
    place = PROGRAM, site, given.ptr.buffer_id.at(b, ()), scalar(given.ptr, "i64")
    rest = scalar(given.value or given.other, "i64"), scalar(given.mask, "i32", 1)
    if not op.results:
        b.call("tw_store_item", *place, *rest)
        return []
    kind = floats.held_as(op.result.type)
    bits = b.cast(
        "trunc", b.call("tw_load_item", *place, *rest, returns="i64"), f"i{op.result.type.bits}"
    )
    return [Lowered(tiles.uniform(b.bitcast(bits, kind)))]


def _sketch(context: Context, op: Op, pointer: Lowered, mask: Lowered) -> list[Lowered]:
    """Only tell the runtime where an access goes. Nothing uses its result."""
    b, kind, counts = context.b, op.ptr.type, context.variant.counts
    item_bytes, details = kind.pointee.item_bytes, {"op_id": op.id, "counted": counts}
    site = context.site(
        op, shape=kind.shape, action=op.access.action, item_bytes=item_bytes, details=details
    )
    access = b.fill(
        structs.Access,
        **_addresses(b, pointer, item_bytes, FALSE),
        mask=_mask(b, mask.data, b.invert(intervals.all_true(mask)), NULL, None),
    )
    b.call("tw_count" if counts else "tw_sketch", PROGRAM, site, access)
    return [Lowered(tiles.zeros(floats.held_as(it.type), mask.data.bits)) for it in op.results]


def _access(context: Context, op: Op, operands: list[Lowered]) -> list[Lowered]:
    b, given = context.b, op.named(operands)
    pointer, other, bits, numel = given.ptr, given.other, given.ptr.data.bits, given.ptr.data.numel
    mask = given.mask or Lowered(tiles.uniform(TRUE, bits))
    context.emit_guard()
    if op.attributes.get("sketched"):
        return _sketch(context, op, pointer, mask)
    if context.variant.counts and context.variant.sketches is None:
        _sketch(context, op, pointer, mask)
    is_plain = op.access.action in (Action.LOAD, Action.STORE) and not op.access.flags
    if is_plain and not (bits or given.cmp or context.variant.tracks_taint or op in context.fenced):
        return _access_item(context, op, operands)

    result, result_taint, fill = NULL, NULL, None
    if op.results:
        kind = floats.held_as(op.result.type)
        result = b.buffer(kind, numel)
        result_taint = b.buffer("i32", numel) if context.variant.tracks_taint else NULL
        fill = other.data if other else tiles.zeros(kind, bits)
    tainted = b.any_of(*(x.taint.possible for x in (pointer, mask) if x.taint))
    needs_mask = b.op("or", b.invert(intervals.all_true(mask)), tainted)
    inputs = [x.taint for x in (given.cmp, given.value) if x]
    update = in_place(context.facts, op)
    expected = context.lowered[update.load.result] if update else given.cmp
    site, data_taint = _site(context, op, update, pointer), worst(b, inputs, bits)
    is_irregular = b.any_of(needs_mask, data_taint.possible if data_taint else FALSE)
    access = b.fill(
        structs.Access,
        **_addresses(b, pointer, op.ptr.type.pointee.item_bytes, tainted),
        mask=_mask(b, mask.data, needs_mask, result, fill),
        result=result,
        data=_data(context, site, pointer, given.value.data, is_irregular) if given.value else NULL,
        compare=tiles.in_memory(b, expected.data, "compare") if expected else NULL,
        address_taint=context.taint_in_memory(pointer.taint, "address taint"),
        mask_taint=context.taint_in_memory(mask.taint, "mask taint"),
        data_taint=context.taint_in_memory(data_taint, "data taint"),
        result_taint=result_taint,
    )
    wrote_taint = b.call("tw_access", PROGRAM, site, access, returns="i64")
    if not op.results:
        return []
    if bits:
        result = b.load(b.field(access, structs.Access.result.offset), "ptr")
    streams = numel >= LEAST_STREAMED and len(strides.rows(b, pointer)[0]) == bits
    tile = tiles.loaded(b, result, kind, bits, streams=streams)
    if not context.variant.tracks_taint:
        return [Lowered(tile)]
    possible = b.compare("ne", wrote_taint, 0)
    found = [if_possible(b, possible, tiles.loaded(b, result_taint, "i32", bits))]
    if other and other.taint:
        found.append(taints.derived(other.taint, lambda x, on: b.select(on, 0, x), mask.data))
    return [Lowered(tile, worst(b, found, bits))]


LOWERINGS: Lowerings = {"tw.access": _access}
