"""Kernels that plain Python runs, and a device compile refuses."""

import json
import textwrap
from pathlib import Path

import pytest

from tilewright.engine import member

MEMBER_KERNEL = Path(member.__file__).with_name("nki_kernel.py").read_text()
CALL = """
import numpy as np
c = limb_coefficients(np.array([[-300], [5]], np.int32), np.array([[70000], [-2]], np.int32))
assert sum(int(c[s, 0, 0]) << 8 * s for s in range(7)) == -300 * 70000 - 10
print("right")
"""


def test_the_members_kernel_inside_main_runs_but_does_not_compile(project, command):
    text = "def main():\n" + textwrap.indent(MEMBER_KERNEL + CALL, "    ") + "main()\n"
    ran = command("check", "--target", "trn2", "--json", "out.json", project("nested.py", text))
    (finding,) = json.loads(Path("out.json").read_text())["findings"]
    lines = text.splitlines()
    assert (ran.status, ran.out) == (1, "right\n")
    assert (finding["kind"], finding["message"]) == (
        "compile",
        "failed to resolve name 'nl.ndarray'",
    )
    assert finding["line"] == next(at for at, x in enumerate(lines, 1) if "nl.ndarray" in x)
    assert lines[finding["related"][0]["line"] - 1].strip() == "import nki.language as nl"


@pytest.mark.parametrize("target", ["trn1", "trn2", "trn3"])
def test_the_members_kernel_is_clean_at_module_level(project, command, target):
    ran = command("check", "--target", target, project("flat.py", MEMBER_KERNEL, CALL))
    assert (ran.status, ran.out) == (0, "right\n")


@pytest.mark.parametrize(("binding", "comment"), [("global nl", ""), ("pass", "# error: compile")])
def test_a_late_import_must_be_bound_as_a_global(nki_script, binding, comment):
    text = f"""
        def kernel(n):
            nl.ndarray((n, n), nl.int8)  {comment}

        def main():
            {binding}
            import nki, nki.language as nl
            nki.jit(kernel)(1)

        main()
    """
    for finding in nki_script(text, header="").is_as_expected().report.findings:
        assert finding.message == "failed to resolve name 'nl.ndarray'"


def test_a_closure_is_found_in_a_helper_with_its_call_chain(body):
    checked = body(
        "outer(t)",
        before="""
        def make(factor):
            def scale(t):
                nisa.tensor_scalar(t, t, nl.multiply, factor)  # error: compile
            return scale
        double = make(2.0)
        def outer(t):
            double(t)
        """,
    ).is_as_expected()
    assert (checked.names["y"] == 2 * checked.names["x"]).all()
    assert "`outer` is called at" in str(checked.report)


@pytest.mark.parametrize(("inner", "comment"), [("2.0", "# error: compile"), ("FACTOR_TOO", "")])
def test_a_captured_name_resolves_only_if_the_module_has_the_same_object(body, inner, comment):
    before = f"""
        FACTOR = FACTOR_TOO = 3.0
        def make(FACTOR):
            def scale(t):
                nisa.tensor_scalar(t, t, nl.multiply, FACTOR)  {comment}
            return scale
        scale = make({inner})
    """
    body("scale(t)", before=before).is_as_expected()


def test_functions_and_methods_are_followed_through_arguments(nki_script):
    nki_script("""
        class Plan(nl.NKIObject):
            size: int
            def sizes(self):
                return [self.size for _ in range(2)]  # error: compile
            def on_the_host(self):
                return [x for x in range(self.size)]

        def finish(*tiles):  # error: compile
            pass

        @nki.jit
        def kernel(plan, steps):
            steps[0](plan.sizes())

        kernel(Plan(2), (finish,))
    """).is_as_expected()


@pytest.mark.parametrize(
    ("condition", "severity"), [("x.shape[0] == 128", "error"), ("x.shape[0] == 7", "warning")]
)
def test_an_undefined_name_is_an_error_once_its_branch_is_taken(body, condition, severity):
    body(f"if {condition}:\n    missing(t)  # {severity}: compile").is_as_expected()


@pytest.mark.parametrize(
    "text",
    [
        "def inner():@\n    pass",
        "class Inner:@\n    pass",
        "import math@",
        "f = lambda: 1@",
        "try:@\n    pass\nfinally:\n    pass",
        "if x.ndim == 9:\n    raise ValueError@",
        "match x.ndim:@\n    case _:\n        pass",
        "u = t\ndel u@",
        "global counter@",
        "sizes = [n for n in x.shape]@",
        "size = sum(n for n in x.shape)@",
        "size = max(*x.shape)@",
        "options = dict(**{'a': 1})@",
        "for i in range(2):@\n    pass\nelse:\n    pass",
        "flag = x.dtype is nl.float32@",
        "table = {1: t}@",
        "flag = x.ndim in {1, 2}@",
        "size = (rank := x.ndim)@",
    ],
)
def test_python_outside_the_subset_runs_but_is_reported(body, text):
    checked = body(text.replace("@", "  # error: compile")).is_as_expected()
    assert (checked.names["y"] == checked.names["x"]).all()


def test_the_accepted_subset_raises_no_alarm(body):
    before = """
        from dataclasses import dataclass, field
        from enum import Enum
        class Mode(Enum):
            plain = 1
        @dataclass(frozen=True)
        class Tiles(nl.NKIObject):
            count: int
            unset: int
            kept: list = field(default_factory=list)
    """
    text = """
        tiles: [lambda: 0] = Tiles(2)
        table = {"mode": Mode.plain}
        assert tiles.unset is None and tiles.kept == [], f"{tiles.count}"
        def step(i):
            nisa.tensor_scalar(t, t, nl.add, 1.0)
        nl.fori_loop(0, tiles.count, step)
    """
    checked = body(text, before=before).is_as_expected()
    assert (checked.names["y"] == checked.names["x"] + 2).all()


def test_a_generator_is_not_mistaken_for_a_kernel_that_ran(nki_script):
    nki_script("def kernel(n):\n    yield n  # error: compile\nnki.jit(kernel)(1)").is_as_expected()


def test_signatures_classes_and_arguments_have_rules_too(nki_script):
    nki_script("""
        class Plain:
            pass

        @nki.jit
        def kernel(sizes, *, flag=True):  # error: compile
            Plain()  # error: compile

        kernel((1, 2))
        kernel([1, 2])  # error: compile
        kernel(Plain())  # error: compile
    """).is_as_expected()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("i = nl.arange(128)", "`nl.arange` was removed"),
        ("u = nl.ndarray((nl.par_dim(128), 4), nl.float32)", "`nl.par_dim` was removed"),
        ("u = nl.load(x, mask=None)", "no longer takes a `mask`"),
        ("u = nisa.tensor_tensor(t, t, nl.add)", "needs a `dst`"),
        ("u = nisa.activation(op=nl.exp, data=t)", "needs a `dst`"),
        ("nisa.dma_cpy(t, x)", "did you mean `dma_copy`?"),
        ("assert x.shape[0] == 1, 'one row'", "AssertionError: one row"),
    ],
)
def test_a_line_that_stops_the_kernel_is_one_finding(body, line, words):
    checked = body(f"{line}  # error: compile").is_as_expected()
    assert words in checked.report.findings[0].message


def test_a_kernel_of_the_older_package_is_one_finding_and_no_traceback(project, command):
    text = """
        import numpy as np
        import neuronxcc.nki as nki
        import neuronxcc.nki.language as nl

        @nki.jit
        def kernel(x):
            i = nl.arange(4)
            return nl.load(x[i])

        nki.simulate_kernel(kernel, np.zeros(4, np.float32))
    """
    ran = command("check", "--target", "trn1", project("old.py", text))
    assert ran.status == 1
    assert "`nl.arange` comes from `neuronxcc.nki`" in ran.err
    assert "1 error in 1 launch" in ran.err and "Traceback" not in ran.err


CHOICE = 'os.environ["NEURON_PLATFORM_TARGET_OVERRIDE"] = '


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("", f"{CHOICE}'trn2'  # error: compile"),
        ("", "os.environ.setdefault('NEURON_PLATFORM_TARGET_OVERRIDE', 'trn2')  # error: compile"),
        (f"{CHOICE}'trn1'", f"{CHOICE}'trn2'  # error: compile"),
        (f"{CHOICE}'trn2'", f"{CHOICE}'gen3'"),
        (f"{CHOICE}'trn2'", ""),
    ],
)
def test_the_target_must_be_chosen_before_the_import(nki_script, first, then):
    text = (
        f"import os\n{first}\nimport nki\n{then}\n@nki.jit\ndef kernel(n):\n    pass\nkernel(1)\n"
    )
    nki_script(text, header="").is_as_expected()


def test_a_kernel_without_source_is_unchecked(nki_script):
    report = nki_script("exec('def kernel(n): pass')\nnki.jit(kernel)(1)").report
    assert [each.reason for each in report.unchecked] == ["the source of `kernel` cannot be read"]
