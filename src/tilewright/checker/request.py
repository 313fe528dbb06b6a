"""The options of `tilewright check` and of `pytest --tilewright`, which mean the same."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tilewright.checker.settings import Settings, project_options
from tilewright.errors import UsageError
from tilewright.report import Baseline, Files


@dataclass(frozen=True, slots=True)
class Request:
    """A check's settings, and the files that its report goes to."""

    settings: Settings
    files: Files

    @classmethod
    def parse(cls, flags: Mapping[str, Any], *folders: Path) -> "Request":
        """A flag that is None is taken from the nearest `[tool.tilewright]` above `folders`."""
        given = {name: value for name, value in flags.items() if value is not None}
        files = Files.of(
            json=given.pop("json", None),
            sarif=given.pop("sarif", None),
            html=given.pop("html", None),
            baseline=given.pop("write_baseline", None),
        )
        options = project_options(*folders) | given
        if "baseline" in files.paths:
            options["baseline"] = None
        settings = replace(Settings.parse(**options), profile="html" in files.paths)
        if "baseline" in files.paths:
            settings = replace(settings, baseline=Baseline(recording=True))
        return cls(settings, files)

    def for_gpus(self, what: str) -> "Request":
        """Leave out the chips, for a command that knows only Triton kernels."""
        if not self.settings.targets:
            chip = self.settings.chips[0].name
            raise UsageError(f"{what} needs a GPU target; for {chip}, use plain `tilewright check`")
        return replace(self, settings=replace(self.settings, chips=()))
