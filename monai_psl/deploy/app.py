"""The complete MONAI Deploy app."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from threading import Event
from typing import Any

from holoscan.logger import LogLevel, set_log_level
from monai.deploy.conditions import CountCondition
from monai.deploy.core import Application, RuntimeEnv, parse_args
from monai.deploy.core.arg_parser import set_up_logging

from monai_psl.catalog import DEFAULT_MODEL
from monai_psl.denoising import Summary
from monai_psl.deploy.operators import DenoiseFolderOperator
from monai_psl.deploy.status import recording_status


class DenoiseApp(Application):
    """Denoises every CT series in a folder. It uses our own discovery, since the SDK's loader drops slices.

    Args:
        argv: the program's name, and options for the SDK.
        input, output, model: if None, the SDK's environment variables and defaults apply.
        options: as for `DenoiseFolderOperator`.
    """

    def __init__(
        self,
        argv: Sequence[str],
        *,
        input: str | None = None,
        output: str | None = None,
        model: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__([sys.executable, *argv])
        level = parse_args(self.argv).log_level
        set_up_logging(level or "WARN")
        if level is None:
            set_log_level(LogLevel.CRITICAL)  # the SDK would repeat each error, with a traceback
        defaults = RuntimeEnv()
        self.input_folder, self.output_folder = input or defaults.input, output or defaults.output
        self.model, self.denoise_options = model or _default_model(defaults.model), options
        self.stopping = Event()
        self._operator: DenoiseFolderOperator | None = None

    def run_until_interrupted(self) -> None:
        """As `run`, with a status file in the output. Ctrl-C ends it after the current scan."""
        with recording_status(Path(self.output_folder), self._summary):
            try:
                self.run_async().result()  # Python would see no signal while in `run`
            finally:
                self.stopping.set()
                self.shutdown_async_executor()

    def compose(self) -> None:
        self._operator = DenoiseFolderOperator(
            self,
            CountCondition(self, 1),
            input_folder=self.input_folder,
            output_folder=self.output_folder,
            model=self.model,
            stopping=self.stopping,
            **self.denoise_options,
        )
        self.add_operator(self._operator)

    def _summary(self) -> Summary:
        return Summary() if self._operator is None else self._operator.summary


def _default_model(path: str) -> str:
    """A model that the environment names must be there; the SDK's default folder need not."""
    variable = RuntimeEnv.ENV_DEFAULT["model"][0]
    return path if variable in os.environ or Path(path).exists() else DEFAULT_MODEL
