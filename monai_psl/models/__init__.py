"""A model is a folder: plain data that describes it, its weights, and a bundle's configs."""

from monai_psl.models.folder import load_weights, read_spec, weights_hash
from monai_psl.models.spec import ModelSpec, parse_metadata

__all__ = [
    "ModelSpec",
    "load_weights",
    "parse_metadata",
    "read_spec",
    "weights_hash",
]
