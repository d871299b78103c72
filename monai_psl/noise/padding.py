"""Standing in for pixels that hold no measurement."""

from torch import Tensor

from .blur import block_means, enlarged

_SHRINK = 4


def fill_padding(slices: Tensor) -> tuple[Tensor, Tensor | None]:
    """``[S, H, W]`` with each NaN replaced, and a mask of the real pixels; or None if all are real.

    The real pixels' local mean runs on smoothly into the NaN, so a network sees no edge and leaves no rim.
    """
    if not slices.sum().isnan():
        return slices, None
    # Arithmetic is several times as fast as `where`.
    known, values = (slices * 0 + 1).nan_to_num_(0.0), slices.nan_to_num(0.0)
    means = _local_means(values[:, None], known[:, None])[:, 0]
    return values.addcmul_(means, 1 - known), known.bool()


def _local_means(sums: Tensor, known: Tensor) -> Tensor:
    """Means over blocks, for which ever larger blocks stand in where little is known."""
    rows, columns = sums.shape[2:]
    sums, known = (block_means(each, _SHRINK) for each in (sums, known))
    means = sums / known.clamp(min=1e-12)
    if max(rows, columns) > _SHRINK:
        means = _local_means(sums, known).lerp(means, (2 * known).clamp(max=1))
    return enlarged(means, _SHRINK)[..., :rows, :columns]
