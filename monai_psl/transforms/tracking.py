"""Carrying metadata over once, since an operation on a `MetaTensor` costs more than a patch's arithmetic."""

import numpy as np
import torch
from monai.data import MetaTensor


def like(source: torch.Tensor, values: torch.Tensor, to_source: np.ndarray | None = None) -> torch.Tensor:
    """`values` with the metadata of `source`, if it has any.

    Args:
        to_source: from the result's (x, y, 1) to the source's, if pixels moved.
    """
    if not isinstance(source, MetaTensor):
        return values
    meta = dict(source.meta)
    if to_source is not None:
        affine = source.affine.numpy().copy()
        affine[:, [0, 1, -1]] = affine[:, [0, 1, -1]] @ to_source
        meta["affine"] = torch.from_numpy(affine)
    return MetaTensor(values, meta=meta, applied_operations=list(source.applied_operations))
