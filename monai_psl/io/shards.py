"""Split a cohort among jobs that do not talk to each other: each works out the same split."""

import heapq
import re
from collections.abc import Sequence
from dataclasses import dataclass

from monai_psl.errors import UsageError

_EVEN_ENOUGH = 1.25


@dataclass(frozen=True)
class Shard:
    """Share `index` of `count`, from 0."""

    index: int = 0
    count: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.index < self.count:
            raise UsageError(f"There is no shard {self}. Give I/N with I from 0 to N - 1, such as 0/4.")

    @classmethod
    def parse(cls, text: str) -> "Shard":
        found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
        if not found:
            raise UsageError(f"{text!r} is no shard. Give I/N with I from 0 to N - 1, such as 0/4.")
        return cls(int(found[1]), int(found[2]))

    def split(self, rank: int, world_size: int) -> "Shard":
        """One process's part of this shard. Every shard must then have as many processes."""
        return Shard(self.index * world_size + rank, self.count * world_size)

    def takes(self, sizes: Sequence[int]) -> list[bool]:
        """Whether each item is this shard's."""
        return [owner == self.index for owner in self._deal(sizes)[0]]

    def is_even(self, sizes: Sequence[int]) -> bool:
        """Whether these items can be dealt so that no shard has much more than its share."""
        return self._deal(sizes)[1] * self.count <= _EVEN_ENOUGH * sum(sizes)

    def _deal(self, sizes: Sequence[int]) -> tuple[list[int], int]:
        """Largest first, each to the shard that has least. Gives the owners and the greatest load."""
        loads, owners = [(0, owner) for owner in range(min(self.count, len(sizes)))], [0] * len(sizes)
        for item in sorted(range(len(sizes)), key=lambda item: -sizes[item]):
            load, owners[item] = loads[0]
            heapq.heapreplace(loads, (load + sizes[item], owners[item]))
        return owners, max(loads, default=(0, 0))[0]

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"
