"""Memory operations: the addresses, the mask and the data are laid out for `tw_access`."""

from tilewright.execute.abi import SiteFlag
from tilewright.execute.codegen import floats, marks, spans, strides, tiles
from tilewright.execute.codegen.builder import FALSE, NULL, TRUE, Builder, Reg, constant
from tilewright.execute.codegen.context import PROGRAM, Context, Lowering
from tilewright.execute.codegen.items import Item, marks_at, worst
from tilewright.execute.codegen.tiles import Tile
from tilewright.execute.plan import Plan
from tilewright.ir import Op
from tilewright.ir.simplify import Access, Action, Operands


def _site(context: Context, op: Op) -> int:
    transfer: Access = op.attributes["access"]
    values, plan, flags = Operands.of(op), context.plan, SiteFlag(transfer.flags)
    pointee = values.pointer.type.pointee
    assert pointee is not None
    if transfer.action == Action.STORE and values.data and plan.is_copy(values.data):
        flags |= SiteFlag.COPIES
    if pads(plan, op):
        flags |= SiteFlag.PADS
    if pointee.element == "bf16":
        flags |= SiteFlag.BFLOAT
    consumers = plan.consumers(op.result) if transfer.action == Action.LOAD else None
    if consumers is None or any(
        each.operands[0].type.shape != values.pointer.type.shape for each in consumers
    ):
        flags |= SiteFlag.SPREADS
    stores = transfer.action == Action.STORE
    followed = plan.loads_behind([values.data], lanewise=True) if stores and values.data else []
    details = {
        "through": transfer.through,
        "masked": values.mask is not None,
        "serial": op.id,
        "waits for": [load.id for load in plan.loads_behind(op.operands if stores else ())],
        "consumers": None if consumers is None else [each.id for each in consumers],
    }
    return context.site(
        op,
        shape=values.pointer.type.shape,
        action=transfer.action,
        item_bytes=pointee.item_bytes,
        update=transfer.update or 0,
        flags=flags,
        bit=_bit(plan, op),
        follows=sum(_bit(plan, load) for load in followed),
        details=details,
    )


def _bit(plan: Plan, access: Op) -> int:
    """Only the first accesses get one; the others just miss a shortcut."""
    return (1 << plan.accesses.index(access)) % (1 << 63)


def pads(plan: Plan, op: Op) -> bool:
    return op.attributes["access"].action == Action.LOAD and plan.padding_may_escape(op)


def _addresses(b: Builder, pointer: Item, suspect: Reg) -> list[Reg]:
    """The rows, their width and step, and the regions. `suspect` lanes get an address each."""
    assert pointer.region is not None
    data, region = pointer.data, pointer.region
    bits, step = strides.rows(b, pointer) if region.uniform is not None else (0, constant(0, "i64"))
    firsts = tiles.moved(data, data.bits - bits, [*[tiles.ZERO] * bits, *range(data.bits - bits)])
    rows, width = tiles.in_memory(b, firsts, "rows"), constant(1 << bits, "i64")
    if bits and suspect != FALSE:
        each = b.temporary("addresses", "i64", data.lanes)
        with b.when(suspect):
            tiles.write(b, data, each)
        rows, width = b.select(suspect, each, rows), b.select(suspect, 1, width)
    if region.uniform is not None:
        return [rows, width, step, region.uniform, NULL]
    return [rows, width, step, constant(0, "i32"), tiles.in_memory(b, region, "regions")]


def _mask(b: Builder, mask: Tile, needed: Reg, result: Reg, fill: Tile | None) -> Reg:
    """Lay out the mask, and fill the result for the lanes it switches off, only if `needed`."""
    if needed.known == 0:
        return NULL
    address = b.temporary("mask", "i1", mask.lanes)
    with b.when(needed), tiles.sweep(b, mask.bits) as point:
        tiles.put(b, address, point, mask.at(b, point))
        if fill is not None:
            tiles.put(b, result, point, fill.at(b, point))
    return b.select(needed, address, NULL)


def _access(context: Context, op: Op, operands: list[Item]) -> list[Item]:
    b, given = context.b, dict(zip(op.attributes["roles"], operands, strict=True))
    pointer, other, data = given["pointer"], given.get("other"), given.get("data")
    bits, lanes = pointer.data.bits, pointer.data.lanes
    mask = given.get("mask") or Item(tiles.uniform(TRUE, bits))
    context.check_doubts()

    result, result_marks, fill = NULL, NULL, None
    if op.results:
        kind = floats.held_as(op.result.type)
        result = b.buffer(kind, lanes)
        result_marks = b.buffer("i32", lanes) if context.variant.traced else NULL
        fill = other.data if other else tiles.uniform(constant(0, kind), bits)
    suspect = b.any_of(*(item.marks.possible for item in (pointer, mask) if item.marks))
    needs_mask = b.op("or", b.invert(spans.all_true(mask)), suspect)
    inputs = [given.get("compare"), data]
    marked = b.call(
        "tw_access",
        PROGRAM,
        _site(context, op),
        *_addresses(b, pointer, suspect),
        _mask(b, mask.data, needs_mask, result, fill),
        result,
        *(
            tiles.in_memory(b, given[role].data, role) if role in given else NULL
            for role in ("data", "compare")
        ),
        int(op.attributes["access"].timed),
        context.marks_in_memory(pointer.marks, "address marks"),
        context.marks_in_memory(mask.marks, "mask marks"),
        context.marks_in_memory(worst(b, (x.marks for x in inputs if x), bits), "data marks"),
        result_marks,
        returns="i64",
    )
    if not op.results:
        return []
    tile = tiles.stored(result, kind, bits) if bits else tiles.uniform(b.load(result, kind))
    if not context.variant.traced:
        return [Item(tile)]
    found = [marks_at(b, b.compare("ne", marked, 0), result_marks, bits)]
    if other and other.marks:
        found.append(
            marks.derived(b, other.marks, lambda mark, on: b.select(on, 0, mark), mask.data)
        )
    return [Item(tile, worst(b, found, bits))]


LOWERINGS: dict[str, Lowering] = {"tw.access": _access}
