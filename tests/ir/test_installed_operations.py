"""Every operation of the installed Triton has a row in the table, and a rule in each evaluator."""

import subprocess
import sys
from pathlib import Path

import pytest

from tilewright import execute, ir
from tilewright.ir.operations import NEVER_RUN
from tilewright.ir.simplify import REWRITTEN
from tilewright.prover.rules.interpreter import RULES

KNOWN = {
    "table": lambda: ir.OPERATIONS,
    "executor": execute.supported_operations,
    "prover": lambda: {*RULES, *REWRITTEN, *ir.names_with(ir.Trait.TERMINATOR)},
}


@pytest.fixture(scope="module")
def installed():
    script = Path(__file__).with_name("installed_operations.py")
    printed = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    return set(printed.stdout.split())


def test_operations_are_found_in_every_dialect(installed):
    samples = "tt.dot tt.scan.return arith.constant arith.trunci arith.extui math.erf scf.while"
    assert {*samples.split(), "scf.condition", "cf.cond_br", "ub.poison"} <= installed
    assert not {"tt.divisibility", "tt.ptr"} & installed


@pytest.mark.parametrize("part", KNOWN)
def test_no_operation_is_missing(installed, part):
    missing = installed - set(KNOWN[part]()) - NEVER_RUN.keys()
    assert not missing, f"the {part} lacks {', '.join(sorted(missing))}"


@pytest.mark.parametrize("part", ["executor", "prover"])
def test_each_rule_has_a_row(part):
    assert set(KNOWN[part]()) - ir.OPERATIONS.keys() <= NEVER_RUN.keys()
