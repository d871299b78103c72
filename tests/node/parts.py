"""What the node's tests share."""

import functools
import os
from collections import defaultdict
from pathlib import Path

import numpy as np
import pydicom
from dicom_peers import dcmtk, wait_for
from pydicom import uid
from pynetdicom import AE, evt

from monai_psl.denoising import denoise_scans, load
from monai_psl.io import Destination, find_scans
from monai_psl.io.dicom.eligibility import CT_CLASSES
from monai_psl.node.ledger import State
from monai_psl.noise import Kernel, make_phantom, simulate_scan
from tests.io.builders import series

HOUR_S = 3600
PATIENT = {"PatientName": "Quixotte^Zebedee", "PatientID": "MRN0047113"}
IDENTIFIERS = ("quixotte", "zebedee", "mrn0047113")


@functools.cache
def noisy_hu():
    scan = simulate_scan(make_phantom(6, 96, seed=1), noise_hu=40, kernel=Kernel.named("sharp"), seed=1)
    return scan.noisy.clamp(min=-1024).round().numpy()


def ct(folder, slices=4, **values):
    """The files of a series in a study of its own."""
    return series(folder, noisy_hu()[:slices], **PATIENT | values)


def send(node, *arguments, check=True):
    return dcmtk("storescu", node.receiver.port, *arguments, check=check)


def listed(node, state):
    return node.pipeline.newest(State(state), 100)


def settle(node):
    """As if the senders had been quiet for long enough."""
    node.pipeline.settle(ahead_s=100 * HOUR_S)


def finish(node):
    settle(node)
    wait_for(lambda: not any(node.pipeline.counts()[state] for state in (State.WAITING, State.SENDING)))


def by_series(images):
    found = defaultdict(list)
    for image in images:
        found[image.SeriesInstanceUID].append(image)
    return list(found.values())


def read_folder(folder):
    return [pydicom.dcmread(path) for path in sorted(folder.iterdir())]


def stored_values(images):
    return np.stack([image.pixel_array for image in sorted(images, key=lambda image: image.InstanceNumber)])


def denoised_directly(files, out, **options):
    assert not denoise_scans(find_scans(files).scans, Destination(out), load(**options)).failed
    return stored_values(read_folder(out))


def spooled_images(node):
    # Unlike rglob, os.walk survives the node removing a folder meanwhile.
    return [
        Path(home, name)
        for home, _, names in os.walk(node.config.spool)
        for name in names
        if name.endswith(".dcm")
    ]


class Pacs:
    """Keeps in `images` what it accepts. `answer` gives the status for each store event."""

    def __init__(self, port=0, classes=CT_CLASSES, tls=None):
        self.images, self.answer = [], lambda event: 0
        self.entity = AE("PACS")
        for sop_class in classes:
            self.entity.add_supported_context(sop_class, uid.ExplicitVRLittleEndian)
        handlers = [(evt.EVT_C_STORE, self._store)]
        server = self.entity.start_server(("127.0.0.1", port), False, tls, handlers)
        self.port = server.server_address[1]
        self.address = f"PACS@127.0.0.1:{self.port}"

    def _store(self, event):
        status = self.answer(event)
        if status in (0, 0xB000):
            event.dataset.file_meta = event.file_meta
            self.images.append(event.dataset)
        return status

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.entity.shutdown()
