"""Records a script as it runs, and examines the pairs of tensors that it compares."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace

from torch import Tensor

from tilewright import execute, host
from tilewright.compat.tensors import has_plain_storage
from tilewright.finding import Finding, Frame, Unchecked
from tilewright.numerics import distance, excuses, precision
from tilewright.numerics.examination import Examination
from tilewright.numerics.explain import wrong_result
from tilewright.numerics.history.recorder import Recorder
from tilewright.numerics.history.replay import as_reals, aside, tensor_of
from tilewright.numerics.history.steps import Lost, View
from tilewright.numerics.marks import Mark
from tilewright.numerics.subject import Side, Subject, split
from tilewright.numerics.twins import Twins

_SEARCH_SECONDS, _SHORT_SEARCH_SECONDS = 20.0, 4.0


class Float64:
    """While it is `active`, every float tensor that is made has a twin in float64."""

    def __init__(self, options: execute.Options) -> None:
        self._recorder, self._twins = Recorder(options), Twins()
        self._explained: dict[object, Finding] = {}

    def active(self, session: host.Session) -> AbstractContextManager[None]:
        return self._recorder.active(session)

    def forget(self) -> None:
        """Free the twins that were kept for later comparisons."""
        self._twins.forget()

    def examine(
        self, actual: Tensor, expected: Tensor, *, failed: bool, frames: tuple[Frame, ...]
    ) -> Examination | None:
        """Examine one of the script's comparisons. Return None if no kernel had a part in it.

        Rounding is measured only if the comparison has `failed`.
        """
        with aside():
            storages, pair = self._recorder.storages, (actual, expected)
            if not any(storages.follows_kernel(tensor.untyped_storage()) for tensor in pair):
                return None
            try:
                subject = self._subject(actual, expected, frames, unless_same=not failed)
                if subject is None:
                    return Examination("same")
                if len(subject.reference.launches) > len(subject.result.launches):
                    subject = replace(subject, result=subject.reference, reference=subject.result)
                is_lost = any(math.isinf(mark.size) for mark in subject.marks)
                if not (subject.result.launches or is_lost):  # The sides part after the kernels.
                    return None
                return self._judge(subject, is_suspect=failed, has_failed=failed)
            except Lost as error:
                return _unchecked(str(error), frames)

    def compare(
        self,
        name: str,
        result: Tensor,
        reference: Tensor,
        arguments: Mapping[str, View],
        frames: tuple[Frame, ...],
        *,
        explain: bool,
    ) -> Examination:
        """Examine a result in full. Unless asked to `explain` a difference, give just a verdict."""
        with aside():
            if result.shape != reference.shape:
                finding = wrong_result.of_shapes(name, result, reference, frames)
                return Examination("different", (finding,))
            if not result.numel():
                return Examination("same")
            try:
                subject = self._subject(result, reference, frames, unless_same=False)
                assert subject
                subject = replace(subject, name=name, arguments=arguments)
                return self._judge(subject, is_suspect=True, has_failed=False, explain=explain)
            except Lost as error:
                return _unchecked(str(error), frames)
            except Exception as error:  # A bug of ours must not pass for the user's.
                return _unchecked(f"Tilewright failed with {error!r}", frames)

    def compare_formulas(
        self, name: str, result: Tensor, reference: Tensor, resolution: float
    ) -> Examination:
        """Say only whether two twins of one shape agree to a `resolution`, and briefly why not."""
        with aside():
            try:
                subject = self._subject(result, reference, (), unless_same=False)
                assert subject
                subject = excuses.best_reading(replace(subject, name=name, resolution=resolution))
                if excuse := excuses.excuse(subject, is_suspect=True):
                    return _unchecked(excuse.reason, ()) if excuse.reason else Examination("same")
                finding = wrong_result.finding(subject, _SHORT_SEARCH_SECONDS)
                return Examination("different", (finding,))
            except Lost as error:
                return _unchecked(str(error), ())

    def view(self, tensor: Tensor) -> View:
        """Return what a tensor holds now."""
        with aside():
            return self._recorder.storages.view(tensor)

    def _subject(
        self, actual: Tensor, expected: Tensor, frames: tuple[Frame, ...], *, unless_same: bool
    ) -> Subject | None:
        storages, tensors = self._recorder.storages, (actual, expected)
        if not all(map(has_plain_storage, tensors)):
            raise Lost("a tensor that is sparse, quantized or of a subclass has no twin")
        views = [storages.view(tensor) for tensor in tensors]
        values = self._twins.of([view.version for view in views], storages.live())
        marks: set[Mark] = set()
        twins = [tensor_of(view, values, marks) for view in views]
        if twins[0].shape != twins[1].shape:
            raise Lost("only one side is complex")
        is_lost = any(view.version.step.is_lost for view in views)
        if unless_same and not is_lost and distance.agree(twins[0], twins[1]):
            return None
        *own, shared = split(*views)
        result, reference = map(Side, views, map(as_reals, tensors), twins, own)
        for step in (*result.steps, *reference.steps):
            marks.update(step.marks, self._twins.marks.get(step, ()))
        return Subject(
            result=result, reference=reference, shared=shared, marks=frozenset(marks), frames=frames
        )

    def _judge(
        self, subject: Subject, *, is_suspect: bool, has_failed: bool, explain: bool = True
    ) -> Examination:
        subject = excuses.best_reading(subject)
        excuse = excuses.excuse(subject, is_suspect=is_suspect)
        if excuse is None:
            findings = (self._explain(subject, is_suspect),) if explain else ()
            return Examination("different", findings)
        if excuse.reason:
            return _unchecked(excuse.reason, subject.frames)
        if not is_suspect:
            return Examination("same")
        found = precision.examine(subject, has_failed=has_failed, seconds=_SEARCH_SECONDS)
        return replace(found, caveat=excuse.caveat)

    def _explain(self, subject: Subject, is_suspect: bool) -> Finding:
        """A warning is worked out once for all the tests that make the same comparison."""
        if is_suspect:
            return wrong_result.finding(subject, _SEARCH_SECONDS)
        kernels = (step.launch.kernel.definition for step in subject.result.launches)
        key = subject.frames[:1], frozenset(kernels)
        if key not in self._explained:
            self._explained[key] = wrong_result.finding(subject, _SHORT_SEARCH_SECONDS)
        return self._explained[key]


def _unchecked(reason: str, frames: tuple[Frame, ...]) -> Examination:
    unchecked = Unchecked(kernel="", reason=f"a comparison in float64: {reason}", frames=frames)
    return Examination("unchecked", unchecked=(unchecked,))
