"""The storage SCU: forwards denoised series to one destination, and tries again while it is down."""

import logging
import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydicom import dcmread, uid
from pydicom.filereader import read_file_meta_info
from pynetdicom import _config, build_context, evt
from pynetdicom.association import Association
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, STORAGE_SERVICE_CLASS_STATUS, code_to_category

from monai_psl.node.config import Config, TlsFiles
from monai_psl.node.ledger import Series
from monai_psl.node.loops import Backoff, describe_fault
from monai_psl.node.peers import SOCKET_HANDLERS, Peer, application_entity, hang_up, socket_of, tls_context
from monai_psl.node.pipeline import Pipeline
from monai_psl.node.spool import Spool

MAX_REFUSALS = 5

_SYNTAXES = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
_ALREADY_THERE = 0x0111
_BUSY = {0x0110, 0x0213, *range(0xA700, 0xA800)}
_MEDIUM_PRIORITY = 0

log = logging.getLogger(__name__)


class Unreachable(Exception):
    """The destination takes no association, so every series waits."""


class Interrupted(Exception):
    """One series did not get through this time. Others may."""


class Refused(Exception):
    """The destination will not take this series."""


@dataclass
class _Progress(Backoff):
    revision: int | None = None
    accepted: int = 0
    refusals: int = 0


class _ConnectErrors(logging.Handler):
    """pynetdicom tells only its log why it could not connect, from the association's own thread."""

    def emit(self, record: logging.LogRecord) -> None:
        if found := re.match(r"TCP Initialisation Error: (?:\[.*?\] )?(.*)", record.getMessage()):
            threading.current_thread().connect_error = found[1]  # type: ignore[attr-defined]


logging.getLogger("pynetdicom.transport").addHandler(_ConnectErrors())


class Sender:
    def __init__(self, peer: Peer, config: Config, spool: Spool, pipeline: Pipeline) -> None:
        self.name, self._peer, self._spool, self._pipeline = str(peer), peer, spool, pipeline
        self._entity = application_entity(config.ae_title)
        files = dict(config.forward_tls or TlsFiles())
        self._tls = (tls_context(listening=False, **files), peer.host) if peer.tls else None
        self.outage = Backoff()
        self._progress: dict[str, _Progress] = {}
        self._connection: socket.socket | None = None
        self._stopping = False
        _config.STORE_SEND_CHUNKED_DATASET = True  # a file goes out byte for byte, unparsed

    def step(self) -> bool:
        """Try the oldest series that is due. Returns whether there was one."""
        series = self._pipeline.next_delivery(self.name, self._is_due) if self.outage.is_due() else None
        if series is None:
            return False
        progress = self._progress.get(series.key)
        if progress is None or progress.revision != series.output_revision:
            progress = self._progress[series.key] = _Progress(revision=series.output_revision)
        started, refusal = time.monotonic(), ""
        try:
            self._send(series, progress)
        except Exception as error:
            if self._stopping:
                return False
            cause = (
                str(error)
                if isinstance(error, Unreachable | Interrupted | Refused)
                else describe_fault(error)
            )
            progress.refusals += not isinstance(error, Unreachable | Interrupted)
            if progress.refusals < MAX_REFUSALS:
                backoff = self.outage if isinstance(error, Unreachable) else progress
                backoff.fail(cause, started)
                log.warning("%s waits for %s: %s; next try in %g s", series, self.name, cause, backoff.wait_s)
                return True
            refusal = cause
        self._pipeline.finish_delivery(series, self.name, refusal)
        del self._progress[series.key]
        return True

    def delay(self, key: str) -> str:
        """Why a series has not got through yet, if a try has failed."""
        return self.outage.cause or self._progress.get(key, Backoff()).cause

    def hurry(self, key: str) -> None:
        self.outage.due = self._progress.get(key, Backoff()).due = 0

    def stop(self) -> None:
        self._stopping = True
        hang_up(self._connection)

    def _is_due(self, key: str) -> bool:
        return self._progress.get(key, Backoff()).is_due()

    def _send(self, series: Series, progress: _Progress) -> None:
        files = self._spool.output(series.key, series.output_revision)
        if len(files) != series.output_count:
            raise Refused("some of its output is missing from the spool")
        classes = {file: read_file_meta_info(file).MediaStorageSOPClassUID for file in files}
        with self._associate(set(classes.values())) as association:
            for file in files[progress.accepted :]:
                _store(association, file, classes[file], message_id=progress.accepted % 0xFFFF + 1)
                progress.accepted += 1

    @contextmanager
    def _associate(self, classes: set[uid.UID]) -> Iterator[Association]:
        peer = self._peer
        contexts = [build_context(sop_class, syntax) for sop_class in classes for syntax in _SYNTAXES]
        handlers: Any = [
            *SOCKET_HANDLERS,
            (evt.EVT_CONN_OPEN, self._on_open),
            (evt.EVT_CONN_OPEN, keep_answers),
        ]
        try:
            association = self._entity.associate(
                peer.host, peer.port, contexts, peer.ae_title, tls_args=self._tls, evt_handlers=handlers
            )
        except OSError as error:
            raise Unreachable(f"cannot connect: {error.strerror or error}") from error
        try:
            if not association.is_established and not association.rejected_contexts:
                raise Unreachable(_why_not_established(association))
            self.outage = Backoff()
            if missing := classes - {context.abstract_syntax for context in association.accepted_contexts}:
                raise Refused(f"it does not take {min(missing).name} in an uncompressed little-endian syntax")
            yield association
        finally:
            association.release()
            hang_up(self._connection)

    def _on_open(self, event: evt.Event) -> None:
        self._connection = socket_of(event.assoc)
        if self._stopping:
            hang_up(self._connection)


def keep_answers(event: Any) -> None:
    """On a busy machine, pynetdicom's poll for requests can take an answer, and leave the sender waiting."""
    get_message = event.assoc.dimse.get_msg
    event.assoc.dimse.get_msg = lambda block=False: get_message(block) if block else (None, None)


def _why_not_established(association: Any) -> str:
    if association.is_rejected:
        return f"it rejects the association ({association.acceptor.primitive.reason_str})"
    if cause := getattr(association.dul, "connect_error", ""):
        return f"cannot connect: {cause}"
    return "it does not answer as a DICOM peer; check the port and the TLS settings"


def _store(association: Association, file: Path, sop_class: uid.UID, message_id: int) -> None:
    accepted = {(each.abstract_syntax, each.transfer_syntax[0]) for each in association.accepted_contexts}
    image = file if (sop_class, uid.ExplicitVRLittleEndian) in accepted else dcmread(file)
    try:
        status = association.send_c_store(image, message_id, _MEDIUM_PRIORITY).get("Status")
    except RuntimeError:  # the association has ended
        status = None
    if status is None:
        raise Interrupted("the connection was lost")
    if code_to_category(status) not in (STATUS_SUCCESS, STATUS_WARNING) and status != _ALREADY_THERE:
        # The peer's own comment is left out, since it may name the patient.
        meaning = STORAGE_SERVICE_CLASS_STATUS.get(status, ("", "Failure"))[1]
        raise (Interrupted if status in _BUSY else Refused)(f"it answers {status:04X} ({meaning})")
