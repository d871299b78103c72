"""A node in the test's own process, and a PACS whose answers a test can script."""

import logging
from contextlib import ExitStack

import pytest
from dicom_peers import program

from monai_psl.node import loops
from monai_psl.node.config import load_config
from monai_psl.node.denoiser import Denoiser
from monai_psl.node.service import Node
from tests.node.parts import HOUR_S, Pacs


@pytest.fixture
def real_peers():
    for name in ("storescu", "storescp", "Orthanc", "cc"):
        if not program(name):
            pytest.skip(f"{name} is not installed (Debian: dcmtk, orthanc, gcc)")


@pytest.fixture
def pacs():
    with Pacs() as running:
        yield running


@pytest.fixture
def start(tmp_path, pacs, real_peers, monkeypatch, caplog):
    """Starts a node that forwards to `pacs`. Its series settle only when `finish` says so."""
    monkeypatch.setattr(loops, "FIRST_WAIT_S", 0.02)
    monkeypatch.setattr(loops, "LONGEST_WAIT_S", 0.2)
    caplog.set_level(logging.INFO, "monai_psl.node")
    defaults = {"spool": tmp_path / "spool", "forward": pacs.address, "port": 0, "settle": HOUR_S}
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(Node(load_config(**defaults | settings), Denoiser))
