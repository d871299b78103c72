"""The dictionary twin of an array transform."""

from collections.abc import Hashable, Mapping
from typing import Any

from monai.config import KeysCollection
from monai.transforms import InvertibleTransform, MapTransform


class OnKeys(MapTransform):
    """Applies one array transform to each of `keys`."""

    def __init__(self, keys: KeysCollection, transform: Any, allow_missing_keys: bool) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = transform

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.transform(data[key]) for key in self.key_iterator(data)}}


class InvertibleOnKeys(OnKeys, InvertibleTransform):
    def inverse(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.transform.inverse(data[key]) for key in self.key_iterator(data)}}
