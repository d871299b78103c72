"""Settings for a process that is ours alone. A program that calls the Python API keeps its own."""

import gc
import importlib


def start_core() -> None:
    """Import the core as fast as can be, and tune the allocator for it."""
    # What imports create lives until the end. Searching it for garbage, now and at exit, is wasted time.
    gc.disable()
    try:
        allocator = importlib.import_module("monai_psl.denoising.allocator")
        gc.freeze()
    finally:
        gc.enable()
    allocator.keep_freed_memory()
