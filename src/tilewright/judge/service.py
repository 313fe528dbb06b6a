"""A worker process. It imports everything once, and judges each submission in a fork of itself."""

import gc
import json
import os
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Any

from tilewright.errors import UsageError
from tilewright.judge.submission import Submission


def start(threads: int) -> Callable[[dict[str, Any]], Any]:
    for name in ("TRITON_INTERPRET", "TILEWRIGHT_OVERRIDES"):
        os.environ.pop(name, None)
    warnings.simplefilter("ignore")
    import torch

    torch.set_num_threads(1)  # OpenMP's threads would not survive a fork.
    from tilewright.judge import referee, warmup

    # CUDA does not survive a fork either, and PyTorch's tracing may start it if there is a GPU.
    if not _in_fork(lambda _: torch.cuda.is_available(), None):
        warmup.run()
    gc.freeze()

    def decide(request: dict[str, Any]) -> Any:
        torch.set_num_threads(threads)
        submission = Submission.from_json(request["submission"])
        with open(request["progress"] or os.devnull, "a", buffering=1) as steps:
            try:
                return referee.decide(submission, lambda step: print(step, file=steps)).to_json()
            except UsageError as error:
                return {"usage": str(error)}

    return lambda request: _in_fork(decide, request)


def _in_fork(function: Callable[[Any], Any], argument: Any) -> Any:
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            try:
                answer = {"value": function(argument)}
            except Exception as error:
                traceback.print_exc()
                answer = {"error": f"{type(error).__name__}: {error}"}
            with open(writing, "w") as pipe:
                json.dump(answer, pipe)
            sys.stderr.flush()
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        text = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    answer = json.loads(text or "{}")
    if "value" not in answer:
        raise RuntimeError(answer.get("error", f"the reference ended it with status {status}"))
    return answer["value"]
