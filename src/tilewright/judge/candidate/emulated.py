"""Runs a candidate on the emulated GPU, under the checker."""

import contextlib
import mmap
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import torch

from tilewright import ir
from tilewright.checker import Settings, error_text, make_checker, parse_targets
from tilewright.compat import python_calls
from tilewright.compat.tensors import tensors_in
from tilewright.finding import Finding
from tilewright.host import Session
from tilewright.host.device import count_unwritten, left_running
from tilewright.judge import models, problems
from tilewright.judge.candidate.autotuning import ConfigSelector
from tilewright.judge.candidate.dry_run import RecordedCall, RecordOnly
from tilewright.judge.candidate.formulas import SideBySide
from tilewright.judge.candidate.loading import Candidate
from tilewright.judge.candidate.predicting import Predicting
from tilewright.judge.candidate.taint import HostReadMode, OpCall, Origin, TaintTracker
from tilewright.judge.lazy import Budget, OutOfReach, Recording
from tilewright.judge.models import ModelSpec, forms_of
from tilewright.judge.problems.cases import Case, InputLayout, Setup, make_inputs
from tilewright.judge.reference import same_bits
from tilewright.judge.submission import Submission
from tilewright.judge.verdict import Reason
from tilewright.judge.wire import Answer
from tilewright.launch import Kernel, Launch
from tilewright.prover import MAX_ELEMENTS
from tilewright.prover.proof import prove_call
from tilewright.report import Report
from tilewright.support.patches import Patches
from tilewright.targets.builder import Builder

_PROVING_SECONDS = 5.0


@dataclass(eq=False, repr=False, kw_only=True)
class UnsilencedReport(Report):
    """A report that keeps every finding, even under `# tilewright: ignore`."""

    found: list[Finding] = field(default_factory=list)

    def add(self, finding: Finding) -> bool:
        self.found.append(finding)
        return True


class EmulatedCandidate:
    """A candidate on the emulated GPU. Each public method handles one of the referee's requests."""

    def __init__(self, submission: Submission, checking: mmap.mmap) -> None:
        self._options, self._checking = submission.options, checking
        self._settings = Settings(
            targets=parse_targets(self._options.targets),
            threads=torch.get_num_threads(),
            configs="first",
            comparisons=False,
            eager=True,  # Kernels that Inductor would write are not the candidate's.
            hang_seconds=min(20.0, self._options.seconds / 4),
        )
        self._patches = Patches()
        # A candidate that sets TRITON_INTERPRET is still judged as a GPU would compile it.
        self._patches.enter_context(python_calls.forced(False))
        self._checker = make_checker(self._settings, UnsilencedReport())
        self._patches.enter_context(self._checker.active())
        session = Session.current
        assert session is not None
        self._patches.enter_context(session.hooks.busy.calling(self._set_checking))
        self._patches.enter_context(session.hooks.launched.calling(self._launched))
        self._configs = ConfigSelector(self._patches)
        self._candidate = Candidate(submission)
        self._permitted: set[OpCall] = set()
        self._taint: TaintTracker | None = None
        self._kernels: set[Kernel] = set()
        self._inputs: list[Any] = []
        self._submission, self._recording = submission, Recording(self._options.max_elements)
        self._recorded_setup: Setup | None = None
        self._recorded_inputs: list[Any] = []
        self._draws: list[int] = []
        self._call = RecordedCall(self._recording, 0, [], [])

    def build(self, entry: str, spec: ModelSpec) -> Answer:
        self._recorded_setup = None
        self._candidate.build(entry, spec)
        return self._answer()

    def call(self, inputs: list[Any], layout: InputLayout, usual: bool, config: int) -> Answer:
        self._configs.select(config)
        self._inputs = models.on_gpu(inputs, layout, self._inputs)
        torch.cuda.synchronize()
        outputs, bits = self._tracked_call(self._inputs, usual)
        torch.cuda.synchronize()
        for output in outputs or ():
            if count := count_unwritten(output):
                message = f"{count} of the output's {output.numel()} elements are never written"
                self._candidate.reasons.append(Reason(rule="writes-every-output", message=message))
        tensors = [(at, it.cpu()) for at, it in enumerate(self._inputs) if torch.is_tensor(it)]
        return self._answer(
            outputs=outputs and [output.cpu() for output in outputs],
            changed=[(at, it) for at, it in tensors if not same_bits(it, inputs[at])],
            **self._precisions(bits),
        )

    def formulas(
        self, spec: ModelSpec, inputs: list[Any], resolution: float, in_full: bool, twins: bool
    ) -> Answer:
        self._configs.select(0)
        sides = SideBySide(self._candidate, self._problem, resolution, twins=twins)
        with self._checker_time():
            sides.compare(spec, inputs, in_full=in_full)
        return self._answer(notes=sides.notes)

    def dry_run(self, spec: ModelSpec, case: Case, config: int, decides: bool) -> Answer:
        """Record a call at sizes too large to run. The model stays for calls of the same setup."""
        runner = RecordOnly(self._recording, decides=decides)
        return self._record(spec, case, config, runner, compiles=decides)

    def predict(self, spec: ModelSpec, case: Case, seconds: float) -> Answer:
        """Predict the time of a call on the first target."""
        with contextlib.closing(Builder()) as builder:
            target, budget = self._settings.targets[0], self._budget(seconds)
            runner = Predicting(self._recording, target, builder, budget)
            self._configs.select(-1)  # No config has that index, so the autotuners choose anew.
            recorded = self._record(spec, case, 0, runner, compiles=False)
            if recorded["reasons"] or recorded["guessed"]:
                why_not = recorded["guessed"] or recorded["reasons"][0].message
                return {"reasons": [], "predicted": None, "why_not": why_not}
            with self._checker_time():
                return {"reasons": [], **runner.answer()}

    def _record(
        self, spec: ModelSpec, case: Case, config: int, runner: RecordOnly, *, compiles: bool
    ) -> Answer:
        checker, recording, candidate = self._checker, self._recording, self._candidate
        settings = replace(self._settings, compile=compiles)
        self._checker = make_checker(settings, UnsilencedReport(), runner=runner)
        self._configs.select(config)
        outputs, bits, recording.guessed = None, set[int](), None
        with self._checker.active():
            with recording.active():
                if candidate.model is None or self._recorded_setup != spec.setup:
                    self._recorded_setup, before = spec.setup, len(recording.draws)
                    candidate.build(self._problem.entry, spec)
                    self._draws = recording.draws[before:]
                if not candidate.reasons:
                    with torch.device("cpu"):
                        inputs = make_inputs(self._problem, case)
                    self._inputs = models.on_gpu(inputs, "dense", self._recorded_inputs)
                    self._recorded_inputs, first = self._inputs, len(recording.steps)
                    outputs, bits = self._tracked_call(self._inputs, True)
                    self._call = RecordedCall(
                        recording, first, tensors_in(self._inputs), outputs or []
                    )
            answer = self.settle()
        self._checker, self._inputs = checker, []
        if answer["not_run"]:
            recording.guessed = "a kernel is not run"
        return (
            answer
            | self._precisions(bits)
            | {
                "forms": outputs and forms_of(outputs),
                "changed": outputs and self._call.changed_inputs(),
                "guessed": recording.guessed,
                "draws": self._draws,
            }
        )

    def sample(self, places: list[Any], seconds: float, has_turns: bool) -> Answer:
        """Compute some elements of the dry run's outputs."""
        recording, outputs, why_not, started = self._recording, None, None, time.process_time()
        try:
            with self._checker_time():
                budget = replace(self._budget(seconds), has_turns=has_turns)
                outputs = recording.values(self._call.outputs, places, budget)
        except OutOfReach as error:
            why_not = str(error)
        errors = [each for each in recording.findings if each.severity == "error"]
        recording.findings.clear()
        reasons = list(map(self._candidate.reason_for, errors))
        seconds = time.process_time() - started
        return {"reasons": reasons, "outputs": outputs, "why_not": why_not, "seconds": seconds}

    def coverage(self, seconds: float, temporaries: bool) -> Answer:
        with self._checker_time():
            unwritten = self._call.unwritten_ends(self._budget(seconds))
            read = self._call.read_ends(self._budget(seconds), temporaries=temporaries)
        return {"reasons": [], "unwritten": unwritten, "read": read}

    def prove(self, inputs: list[Any]) -> Answer:
        model, placed = self._candidate.model, models.on_gpu(inputs, "dense", [])
        try:
            with self._checker_time(), torch.no_grad():
                proof = prove_call(model, placed, {}, MAX_ELEMENTS, _PROVING_SECONDS)
        except Exception as error:
            return {"proof": "unknown", "why": error_text(error), "reasons": []}
        case = str(proof.counterexample)
        reasons = (self._candidate.reason_for(replace(it, notes=())) for it in proof.findings)
        return {
            "proof": proof.verdict,
            "assumptions": proof.assumptions,
            "held": proof.held,
            "why": "; ".join(proof.reasons[:1]),
            "reasons": [replace(it, rule="not-refuted", case=case) for it in reasons],
        }

    def settle(self) -> Answer:
        """Wait for the compiles."""
        with self._checker_time():
            self._checker.settle()
        return self._answer()

    def stop_compiling(self) -> Answer:
        self._checker = make_checker(replace(self._settings, compile=False), UnsilencedReport())
        self._patches.enter_context(self._checker.active())
        return self._answer()

    @cached_property
    def _problem(self) -> problems.Problem:
        return problems.load(self._submission.problem, self._options)

    def _budget(self, seconds: float) -> Budget:
        return Budget.of(self._options.max_elements, seconds)

    def _precisions(self, bits: set[int]) -> Answer:
        precisions = [_precision(kernel) for kernel in self._kernels]
        return {
            "tf32": any(tf32 for tf32, _ in precisions),
            "float_bits": min([*bits, *(narrowest for _, narrowest in precisions), 64]),
            "configs": self._configs.count,
        }

    def _tracked_call(
        self, inputs: list[Any], usual: bool
    ) -> tuple[list[torch.Tensor] | None, set[int]]:
        """Return a call's outputs, and the widths of the floats that PyTorch made for it."""
        candidate, given, outputs = self._candidate, tensors_in(inputs), None
        self._kernels.clear()
        self._taint = taint = TaintTracker(
            given,
            allowed=self._options.allow,
            forbidden=candidate.entry.removesuffix("_"),
            permitted=self._permitted,
            usual=usual,
        )
        with candidate.running():
            with HostReadMode(taint), taint:
                result = candidate.model(*inputs)
            outputs = candidate.tensors(result)
        self._taint = None
        if left_running():
            message = "it returns while a kernel on another stream may still be running"
            candidate.reasons.append(Reason(rule="joins-streams", message=message))
        if outputs and all(tensor.numel() for tensor in (*outputs, *given)):
            candidate.reasons += self._not_from_triton(taint.origin(outputs))
        return outputs, taint.float_bits

    def _not_from_triton(self, origin: Origin) -> list[Reason]:
        names: dict[int | None, set[str]] = {}
        for name, frames in origin.computed:
            names.setdefault(self._candidate.line(frames), set()).add(f"`{name}`")
        messages = {
            line: f"PyTorch computes part of the result, with {', '.join(sorted(each))}"
            for line, each in sorted(names.items(), key=lambda item: item[0] or 0)
        }
        if not messages and not self._kernels:
            messages[None] = "the call launches no Triton kernel"
        elif not messages and not origin.kernel:
            messages[None] = "no kernel that reads the inputs stores to the output in this call"
        rule = "computes-in-triton"
        return [Reason(rule=rule, message=it, line=line) for line, it in messages.items()]

    def _launched(self, launch: Launch) -> None:
        if self._taint and not launch.trial and min(launch.grid) > 0:
            self._taint.launched(launch)
            self._kernels.add(launch.kernel)

    def _set_checking(self, is_checking: bool) -> None:
        """Tell the referee whether the checker or the candidate is running."""
        self._checking[0] = is_checking

    @contextlib.contextmanager
    def _checker_time(self) -> Iterator[None]:
        self._set_checking(True)
        try:
            yield
        finally:
            self._set_checking(False)

    def _answer(self, **more: Any) -> Answer:
        report, self._checker.report = self._checker.report, UnsilencedReport()
        assert isinstance(report, UnsilencedReport)
        by_severity = {"error": self._candidate.take(), "warning": []}
        for finding in report.found:
            by_severity[finding.severity].append(self._candidate.reason_for(finding))
        unchecked = [
            Reason(
                rule="checkable",
                message=f"{each.kernel or 'a kernel'} was not checked: {each.reason}",
                line=self._candidate.line(each.frames),
            )
            for each in report.unchecked
        ]
        return {
            "reasons": by_severity["error"] + unchecked,
            "warnings": by_severity["warning"],
            "not_run": bool(report.not_run),
            **more,
        }


@cache
def _precision(kernel: Kernel) -> tuple[bool, int]:
    """Return whether a kernel multiplies in tf32, and the width of its narrowest float."""
    tf32, narrowest = False, 64
    with contextlib.suppress(Exception):  # The executor reports IR that cannot be parsed.
        for op in kernel.module.walk():
            if op.name == "tt.dot" and op.a.type.element == "f32":
                tf32 |= op.inputPrecision is ir.enums.InputPrecision.TF32
            narrowest = min([narrowest, *(it.type.bits for it in op.results if it.type.is_float)])
    return tf32, narrowest
