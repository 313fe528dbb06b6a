"""The tools that run a script, and `targets`. Their docstrings are what a model reads."""

from dataclasses import asdict
from typing import Annotated, Any

from mcp.server.mcpserver import Context
from pydantic import Field

from tilewright.checker import parse_targets
from tilewright.launch import Bounds
from tilewright.mcp.commands import in_thread, on_script
from tilewright.targets import ARCHITECTURES

Result = dict[str, Any]
Script = Annotated[str | None, Field(description="A script's path. Give this or `source`.")]
Text = Annotated[str | None, Field(description="A whole script, which launches its kernels.")]
Args = Annotated[tuple[str, ...], Field(description="The script's own arguments.")]
Targets = Annotated[
    str | None, Field(description="GPUs, with commas between them: sm_90 (default), gfx942, a100")
]
Kernel = Annotated[str | None, Field(description="Only the kernels whose name matches this glob.")]
Seconds = Annotated[float, Field(gt=0, description="The time limit.")]

_SECONDS = 300.0


async def check(
    context: Context,
    path: Script = None,
    source: Text = None,
    args: Args = (),
    target: Targets = None,
    kernel: Kernel = None,
    strict: bool = False,
    nan: Annotated[bool, Field(description="Also find where a NaN first arises.")] = False,
    float64: Annotated[
        bool,
        Field(description="At each assert_close or allclose, tell rounding from a wrong formula."),
    ] = False,
    bounds: Annotated[
        Bounds | None,
        Field(description="When leaving a view is an error: if harmful (auto), always, or never."),
    ] = None,
    seconds: Seconds = _SECONDS,
) -> Result:
    """Run a device="cuda" Triton script on the CPU, and find out-of-bounds accesses, races,
    uninitialized reads, overflows and compile errors. Each of `findings` has a line and a `help`.
    `outcome` is clean, failed, or incomplete if something is `unchecked` or nothing was launched.
    """
    flags = {"target": target, "kernel": kernel, "strict": strict, "bounds": bounds}
    flags |= {"nan": nan, "float64": float64}
    return await on_script(context, "check", flags, path, source, args, seconds)


async def compare(
    context: Context,
    function: Annotated[str, Field(description="The script's function that launches kernels.")],
    reference: Annotated[str, Field(description="Its function that computes the same in PyTorch.")],
    arguments: Annotated[
        str, Field(description="Python for the arguments of both, as in a call: `x, w, 1e-5`")
    ],
    path: Script = None,
    source: Text = None,
    args: Args = (),
    target: Annotated[str | None, Field(description="One GPU: sm_90 (default), gfx942")] = None,
    seconds: Seconds = _SECONDS,
) -> Result:
    """Run a script, then tell whether two of its functions differ by rounding or by a fault, with
    no tolerance to choose. Gradients are compared too. `verdict` is same, imprecise, different or
    unchecked. `findings` names the line, and `tolerance` is one that a test could use.
    """
    flags = {"function": function, "reference": reference, "arguments": arguments, "target": target}
    return await on_script(context, "compare", dict(flags), path, source, args, seconds)


async def record(
    context: Context,
    kernel: Annotated[str, Field(description="The kernel's name.")],
    path: Script = None,
    source: Text = None,
    args: Args = (),
    variables: Annotated[
        tuple[str, ...], Field(description="Such as `acc`, or `helper.acc`. The default is all.")
    ] = (),
    program: Annotated[
        tuple[int, ...], Field(min_length=1, max_length=3, description="Its ids in the grid.")
    ] = (0, 0, 0),
    max_values: Annotated[
        int, Field(gt=0, description="How many of a variable's values to list: the first and last.")
    ] = 4,
    max_elements: Annotated[int, Field(ge=0, description="How many elements of each tile.")] = 16,
    target: Annotated[str | None, Field(description="One GPU: sm_90 (default), gfx942")] = None,
    seconds: Seconds = _SECONDS,
) -> Result:
    """Check a script, and see the values that a kernel's Python variables take in one program,
    with no prints. For each of `variables`, `count` says how many it took, and `values` gives the
    line, dtype, shape, range, NaNs and first elements. A pointer is its offsets into its tensor.
    """
    flags: dict[str, object] = {"kernel": kernel, "program": ",".join(map(str, program))}
    flags |= {"variables": ",".join(variables) or None, "target": target}
    flags |= {"max-values": max_values, "max-elements": max_elements}
    return await on_script(context, "record", flags, path, source, args, seconds)


async def prove(
    context: Context,
    path: Script = None,
    source: Text = None,
    args: Args = (),
    kernel: Kernel = None,
    max_elements: Annotated[int | None, Field(description="The largest tensor to cover.")] = None,
    strict: Annotated[bool, Field(description="Fail on a proof that is not complete.")] = False,
    seconds: Seconds = _SECONDS,
) -> Result:
    """Prove a script's kernels free of out-of-bounds accesses, index overflows, races and too large
    grids, for all shapes and flags. `outcome` is clean if all are proved, failed if `findings` has
    a counterexample, and incomplete if a verdict is unknown. Each of `proofs` has a `verdict`.
    Unless it is `complete`, `held` lists what it fixes beyond the function's own asserts.
    """
    flags = {"kernel": kernel, "max-elements": max_elements, "strict": strict}
    return await on_script(context, "prove", flags, path, source, args, seconds)


async def compile(
    context: Context,
    path: Script = None,
    source: Text = None,
    args: Args = (),
    target: Targets = None,
    kernel: Kernel = None,
    seconds: Seconds = _SECONDS,
) -> Result:
    """Compile a script's kernels for GPUs that need not be present. `builds` gives the shared
    memory, registers, spills, occupancy and matrix instructions of each kernel on each target.
    """
    flags = {"target": target, "kernel": kernel}
    return await on_script(context, "compile", flags, path, source, args, seconds)


async def profile(
    context: Context,
    path: Script = None,
    source: Text = None,
    args: Args = (),
    target: Targets = None,
    kernel: Kernel = None,
    seconds: Seconds = _SECONDS,
) -> Result:
    """Predict how long a script's kernels take on a GPU that need not be present. Each of
    `profiles` is a distinct launch, with its `microseconds`, what it is `limited_by`, counters for
    its `lines`, and `advice` that names a line, a change and its `speedup`. Use real sizes.
    """
    flags = {"target": target, "kernel": kernel}
    return await on_script(context, "profile", flags, path, source, args, seconds)


async def tune(
    context: Context,
    path: Script = None,
    source: Text = None,
    args: Args = (),
    target: Targets = None,
    top: Annotated[int, Field(gt=0, description="How many configs to list.")] = 8,
    seconds: Seconds = 2 * _SECONDS,
) -> Result:
    """Tune a script's kernels. With no GPU, or with a `target`, the times of the
    configs are predicted. `tunings` lists the best configs of each kernel.
    """
    flags = {"target": target, "top": top}
    return await on_script(context, "tune", flags, path, source, args, seconds)


async def targets(target: Targets = None) -> Result:
    """List the GPUs with their limits. Those that `target` names come with the matrix
    instructions that Triton emits for them.
    """

    def describe() -> list[Result]:
        if target is None:
            return [asdict(each) for each in ARCHITECTURES.values()]
        named = parse_targets(target)
        return [asdict(each) | {"intrinsics": list(map(asdict, each.intrinsics))} for each in named]

    return {"targets": await in_thread(describe)}
