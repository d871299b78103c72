"""What a bundle's `initialize` calls. A config builds without it, but misspelt overrides are then ignored."""

import os
import signal
import sys
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser, ConfigWorkflow

from monai_psl.denoising.allocator import keep_freed_memory
from monai_psl.errors import UsageError
from monai_psl.exits import exit_on_error
from monai_psl.paths import user_path
from monai_psl.workflow.caller import calling, is_monais_command_line, override_as_given
from monai_psl.workflow.overrides import check_overrides, users_error

_PATH_OPTIONS = ("dataset_dir", "reference_dir", "output_dir", "bundle_root", "list", "table")


def initialize() -> None:
    """Check the calling `ConfigWorkflow`'s overrides, and default its `bundle_root` to its own folder."""
    workflow = calling(ConfigWorkflow)
    if workflow is None:
        return
    if is_monais_command_line():
        _own_the_process()
    parser, folder = workflow.parser, workflow.config_root_path.absolute()
    config = parser.get()
    if "job" in config and config["job"] is None:
        raise UsageError(
            f"These configs are of model format 1. Rewrite them with: monai-psl upgrade {folder.parent}"
        )
    if "tracking_uri" in config:
        raise UsageError("Leave out --tracking: training logs to MLflow itself, at MLFLOW_TRACKING_URI.")
    if config.get("bundle_root") is None or isinstance(config["bundle_root"], dict):
        parser["bundle_root"] = folder.parent
    for name in _PATH_OPTIONS:
        if isinstance(config.get(name), str | int | float):
            parser[name] = _path_as_meant(parser, name)
    check_overrides(parser, folder, also_known=(workflow.init_id, workflow.run_id, workflow.final_id))


def _path_as_meant(parser: ConfigParser, name: str) -> Any:
    value, given = parser[name], override_as_given(name)
    # Fire strips one pair of quotes, which is how its users pass odd names.
    if isinstance(given, str) and given[:1] not in "'\"":
        value = given
    elif isinstance(value, str) and "::" in value and not value.startswith(("$", "@")):
        spellings = [
            path for path in (Path(value), Path(value.replace("::", "#"))) if path.expanduser().exists()
        ]
        if len(spellings) != 1:
            raise UsageError(
                f"MONAI cannot tell # from :: in {name}. Give it as a pathlib.Path, or rename it."
            )
        return spellings[0]
    if not isinstance(value, str):
        return value
    if not value.startswith(("$", "@")) or os.path.lexists(value):
        return user_path(value)
    try:
        computed = parser.get_parsed_content(name)
    except (RuntimeError, ValueError, KeyError, SyntaxError):
        computed = value
    if computed == value or not isinstance(computed, str | os.PathLike | list | tuple | None):
        raise UsageError(
            f"MONAI reads {name} '{value}' as code or a reference. For a folder, write './{value}'."
        )
    return value


def _own_the_process() -> None:
    """End on a user's error with one message and its status, as `monai-psl` does."""
    keep_freed_memory()
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    def report(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        if (cause := users_error(error)) is not None:
            # torch.distributed wraps this hook, and would drop what is printed before an exit.
            with redirect_stderr(sys.__stderr__), exit_on_error():
                raise cause
        sys.__excepthook__(kind, error, trace)

    sys.excepthook = report
