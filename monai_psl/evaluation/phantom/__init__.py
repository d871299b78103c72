"""The study of a quality-assurance phantom: noise spectrum, inserts and detectability."""

from monai_psl.evaluation.phantom.layout import Layout, find_layout
from monai_psl.evaluation.phantom.study import PhantomStudy

__all__ = ["Layout", "PhantomStudy", "find_layout"]
