"""Asks Triton's compiler what a run of a Gluon kernel depends on.

That takes only its first, cheap passes, which run in this process. They run on the front end's own
module, since Triton aborts on some layouts if it has to parse what it printed.
"""

import tempfile
from pathlib import Path
from typing import Any

from triton._C.libtriton import ir

from tilewright.ir.gluon import Decisions
from tilewright.targets.gluon import insertions, layouts

_INVALID = "generic"


def described(module: Any, backend: Any, options: Any, *, compiles: bool) -> str:
    """Return a module's generic form, followed by the `Decisions`. The module is used up.

    Unless it `compiles`, only layouts are asked for.
    """
    text = _printed(module)
    decisions = Decisions(
        backend=backend.target.backend,
        ctas=options.num_ctas,
        warps=options.num_warps,
        warp_size=backend.target.warp_size,
    )
    layouts.read(module, text, decisions)
    if compiles and decisions.layouts:
        insertions.read(module, text, backend, options, decisions)
    return text + decisions.comment()


def _printed(module: Any) -> str:
    """Print a module while it is invalid, which gives the generic form. Each operation's location
    becomes its place in that text."""
    entry, builder = module.get_function(module.get_entry_func_name()), ir.builder(module.context)
    entry.set_attr("sym_visibility", builder.get_string_attr(_INVALID))
    with tempfile.NamedTemporaryFile(suffix=insertions.SUFFIX) as file:
        module.create_location_snapshot(file.name)
        text = Path(file.name).read_text(encoding="utf-8")
    entry.set_attr("sym_visibility", builder.get_string_attr("public"))
    return text.replace(f'sym_visibility = "{_INVALID}"', 'sym_visibility = "public"')


__all__ = ["described"]
