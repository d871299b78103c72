"""How a file's stored numbers stand for HU, in both directions, and which of them are padding."""

from dataclasses import dataclass, replace

import numpy as np

from monai_psl.errors import ScanError

Scale = tuple[float, float]
"""Slope and intercept that turn a file's values into HU."""

_BELOW_AIR_HU = -1100.0
_FAR_BELOW_AIR_HU = -1400.0
_ANATOMY_HU = (-999.0, 3000.0)


@dataclass(frozen=True, slots=True)
class Encoding:
    """`HU = slope * stored + intercept`.

    Attributes:
        bits: The bits in use, if fewer than the data type has.
        declared_padding: The lowest and highest stored value that the header calls padding.
        hu: False for grey levels, which have no padding.
    """

    slope: float = 1.0
    intercept: float = 0.0
    bits: int | None = None
    declared_padding: tuple[int, int] | None = None
    hu: bool = True

    def scaled(self, scale: Scale | None) -> "Encoding":
        """This encoding followed by the user's own scale."""
        slope, intercept = scale or (1.0, 0.0)
        return replace(self, slope=self.slope * slope, intercept=self.intercept * slope + intercept)

    def rescale(self, stored: np.ndarray) -> np.ndarray:
        """Stored values as float32 HU, padding and all."""
        with np.errstate(over="ignore", invalid="ignore"):
            values = stored.astype(np.promote_types(stored.dtype, np.float32), order="C")
            if self.slope != 1:
                values *= self.slope
            if self.intercept != 0:
                values += self.intercept
            return values.astype(np.float32, copy=False)

    def decode(self, stored: np.ndarray) -> np.ndarray:
        """One slice as float32 HU, with NaN for padding and non-finite values."""
        return self._decode(stored)[0]

    def encode(self, hu: np.ndarray, source: np.ndarray) -> np.ndarray:
        """New HU for one slice, stored as `source` is. Padding and unchanged pixels keep their bits."""
        before, padding = self._decode(source)
        keep = np.isnan(before)
        keep |= hu == before
        if not (keep | np.isfinite(hu)).all():
            raise ScanError("the result has values that are not finite, so it was not written")
        stored = self.quantize(hu, source.dtype)
        for low, high in padding if source.dtype.kind != "f" else ():
            taken = (stored >= low) & (stored <= high) & ~keep
            if taken.any():
                stored[taken] = np.where(source[taken] > high, high + 1, low - 1)
        np.copyto(stored, source, where=keep)
        return stored

    def quantize(self, hu: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Round, clamp, then cast. NaN gives an arbitrary value."""
        values = hu.astype(np.promote_types(dtype, np.float32), order="C")
        with np.errstate(over="ignore", invalid="ignore"):
            if self.intercept != 0:
                values -= self.intercept
            if self.slope != 1:
                values /= self.slope
            if dtype.kind != "f":
                bits = min(self.bits or 8 * dtype.itemsize, 53)  # float64 holds no more
                low = -(2 ** (bits - 1)) if dtype.kind == "i" else 0
                np.rint(values, out=values).clip(low, low + 2**bits - 1, out=values)
            return values.astype(dtype, copy=False)

    def _decode(self, stored: np.ndarray) -> tuple[np.ndarray, list[tuple[float, float]]]:
        hu = self.rescale(stored)
        hu[np.isinf(hu)] = np.nan
        padding = [*self._declared(stored), *self._undeclared(stored, hu)] if self.hu else []
        padding = list(dict.fromkeys(padding))
        for low, high in padding:
            hu[stored == low if low == high else (stored >= low) & (stored <= high)] = np.nan
        return hu, padding

    def _declared(self, stored: np.ndarray) -> list[tuple[float, float]]:
        if self.declared_padding is None:
            return []
        low, high = self.declared_padding
        ends_hu = sorted(self.slope * end + self.intercept for end in (low, high))
        # Some converters declare 0, which is water. Believe that only if a corner agrees.
        in_anatomy = ends_hu[1] > _ANATOMY_HU[0] and ends_hu[0] < _ANATOMY_HU[1]
        if in_anatomy and not any(low <= stored[row, column] <= high for row, column in _CORNERS):
            return []
        return [(low, high)]

    def _undeclared(self, stored: np.ndarray, hu: np.ndarray) -> list[tuple[float, float]]:
        """Values below air that repeat. A threshold alone would also take noise and metal streaks."""
        lowest_hu = np.fmin.reduce(hu, axis=None)
        if not lowest_hu < _BELOW_AIR_HU:
            return []
        values = []
        for row, column in _CORNERS:
            corner = hu[:: 1 + 2 * row, :: 1 + 2 * column][:3, :3]
            if corner[0, 0] < _BELOW_AIR_HU and (corner.flat[:2] == corner[0, 0]).all() and corner.size > 1:
                values.append(stored[row, column].item())
            if corner.size == 9 and corner.min() < corner.max() < _FAR_BELOW_AIR_HU:
                # Lossy compression has roughened the padding: take all that is nearer to it than to air.
                rough = stored[hu < (corner.max() - 1000) / 2]
                return [(rough.min().item(), rough.max().item())]
        if lowest_hu < _FAR_BELOW_AIR_HU:
            lowest = hu == lowest_hu
            if np.count_nonzero(lowest[:, 1:] & lowest[:, :-1]) >= 4:
                values.append(stored[np.unravel_index(lowest.argmax(), hu.shape)].item())
        return [(value, value) for value in values]


_CORNERS = ((0, 0), (0, -1), (-1, 0), (-1, -1))
