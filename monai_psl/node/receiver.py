"""The storage SCP: takes associations within their limits, and acknowledges only what is on the disk."""

import errno
import logging
import re
import socket
import socketserver
import sqlite3
import ssl
import sys
import threading
from collections import Counter
from typing import Any

from pydicom import uid
from pydicom.dataset import Dataset
from pynetdicom import build_context, evt
from pynetdicom.association import Association
from pynetdicom.dsutils import encode_file_meta
from pynetdicom.service_class import NonPatientObjectStorageServiceClass, StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class
from pynetdicom.transport import ThreadedAssociationServer

from monai_psl.errors import PslError, ScanError
from monai_psl.io.dicom.codecs import DECODERS
from monai_psl.io.dicom.eligibility import CT_CLASSES
from monai_psl.io.staging import sync_to_disk
from monai_psl.node.config import Config
from monai_psl.node.header import Header, reason_to_ignore, without_quotations
from monai_psl.node.loops import describe_fault
from monai_psl.node.peers import CONNECT_TIMEOUT_S, SOCKET_HANDLERS, application_entity, hang_up, tls_context
from monai_psl.node.pipeline import Pipeline
from monai_psl.node.spool import MB, Spool

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
VERIFICATION = "1.2.840.10008.1.1"
READABLE_SYNTAXES = (*uid.UncompressedTransferSyntaxes, *DECODERS)

_MAY_BE_LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K)
_MAX_PDU_BYTES = 128 * 1024
_MAX_REQUEST_BYTES = MB

log = logging.getLogger(__name__)


class _Server(ThreadedAssociationServer):
    """Shakes hands in the connection's thread. In pynetdicom's own, one silent peer holds up all others."""

    daemon_threads = True
    request_queue_size = 128
    tls: ssl.SSLContext | None = None

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Up to twice the limit are let in, to be told that the node is busy."""
        return len(self.active_associations) < 2 * self.ae.maximum_associations + 2

    def finish_request(self, request: Any, client_address: Any) -> None:
        if self.tls:
            request.settimeout(CONNECT_TIMEOUT_S)
            request = self.tls.wrap_socket(request, server_side=True)
        super().finish_request(request, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        error = sys.exception()
        assert isinstance(error, Exception)
        log.warning("The connection from %s failed: %s", client_address[0], describe_fault(error))


class _Connection:
    """What one association has brought, and a cap on what it may make the node hold in memory."""

    def __init__(self, association: Association, max_object_bytes: float) -> None:
        self.image_counts: Counter[str] = Counter()
        self.latest_series = ""
        self.was_refused = self.has_asked = False
        self.unanswered_bytes = 0
        self._max_object_bytes, self._address = max_object_bytes, association.requestor.address
        transport: Any = association.dul.socket
        self.socket: socket.socket = transport.socket
        # pynetdicom has no limit of its own: it reads as much as a peer announces.
        self._read, transport.recv = transport.recv, self._read_within_limit

    def _read_within_limit(self, size: int) -> bytearray:
        self.unanswered_bytes += size
        limit = self._max_object_bytes if self.has_asked else _MAX_REQUEST_BYTES
        if self.unanswered_bytes > limit:
            what = "an object over max_object_mb" if self.has_asked else "an association request over"
            log.error("Hung up on %s, which sent %s %g MB", self._address, what, limit / MB)
            hang_up(self.socket)
            raise ConnectionAbortedError
        return self._read(size)


class Receiver:
    """Binds its port when it is made, and answers from `start` on."""

    def __init__(self, config: Config, spool: Spool, pipeline: Pipeline) -> None:
        self._config, self._spool, self._pipeline = config, spool, pipeline
        self._connections: dict[Association, _Connection] = {}
        self.fault = ""
        entity = application_entity(config.ae_title)
        entity.maximum_associations, entity.maximum_pdu_size = config.max_associations, _MAX_PDU_BYTES
        entity.require_calling_aet = list(config.allow)
        handlers: Any = [
            *SOCKET_HANDLERS,
            (evt.EVT_CONN_OPEN, self._on_open),
            (evt.EVT_REQUESTED, self._on_request),
            (evt.EVT_REJECTED, self._on_rejection),
            (evt.EVT_C_STORE, self._on_store),
            (evt.EVT_DIMSE_SENT, self._on_answer),
            (evt.EVT_RELEASED, self._on_end),
            (evt.EVT_ABORTED, self._on_end),
            (evt.EVT_CONN_CLOSE, self._on_close),
        ]
        tls = tls_context(listening=True, **dict(config.listen_tls)) if config.listen_tls else None
        address = (config.bind or "127.0.0.1", config.port)
        try:
            server: Any = entity.make_server(
                address, contexts=[build_context(VERIFICATION)], evt_handlers=handlers, server_class=_Server
            )
        except OSError as error:
            raise PslError(f"cannot listen on {address[0]}, port {address[1]}: {error.strerror}") from error
        self._server, server.tls = server, tls
        self.host: str = server.server_address[0]
        self.port: int = server.server_address[1]
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """An image that is being stored is finished. Unanswered, it will be sent again."""
        if self._thread.is_alive():
            socketserver.BaseServer.shutdown(self._server)  # pynetdicom's is only for servers that it started
        self._server.server_close()
        for association, connection in list(self._connections.items()):
            hang_up(connection.socket)
            if association.is_alive():
                association.join(CONNECT_TIMEOUT_S)

    def series_in_transit(self) -> set[str]:
        """Those whose sender is in the middle of an image, as on a slow link. They are not quiet."""
        connections = list(self._connections.items())
        return {
            each.latest_series for peer, each in connections if peer.is_established and each.unanswered_bytes
        }

    def _on_open(self, event: evt.Event) -> None:
        for association in list(self._connections):
            if association.ident and not association.is_alive():
                self._connections.pop(association, None)
        self._connections[event.assoc] = _Connection(event.assoc, self._config.max_object_mb * MB)

    def _on_request(self, event: Any) -> None:
        """Support what was asked for: copying every known context for each association takes too long."""
        self._connections[event.assoc].has_asked = True
        offers: dict[str, list[str]] = {}
        for context in event.assoc.requestor.primitive.presentation_context_definition_list:
            offers.setdefault(context.abstract_syntax, []).extend(context.transfer_syntax)
        contexts = [(sop_class, _acceptable(sop_class, offered)) for sop_class, offered in offers.items()]
        event.assoc.acceptor.supported_contexts = [build_context(*each) for each in contexts if each[1]]

    def _on_rejection(self, event: evt.Event) -> None:
        sender = event.assoc.requestor
        is_stranger = self._config.allow and sender.ae_title not in self._config.allow
        why = "it is not among --allow" if is_stranger else "max_associations are open"
        log.warning("Rejected %r at %s: %s", sender.ae_title, sender.address, why)

    def _on_store(self, event: Any) -> int | Dataset:
        connection, sender = self._connections[event.assoc], event.assoc.requestor.ae_title
        try:
            self._store(event, connection, sender)
        except Exception as error:
            cause = without_quotations(str(error)) if isinstance(error, ScanError) else describe_fault(error)
            status = OUT_OF_RESOURCES if _is_our_fault(error) else CANNOT_UNDERSTAND
            self.fault = cause if status == OUT_OF_RESOURCES else self.fault
        else:
            self.fault = ""
            return SUCCESS
        finally:
            event.request.DataSet = None  # the association would hold it until it is collected
        log.error("Refused an image from %s: %s", sender, cause)
        connection.was_refused = True
        answer = Dataset()
        answer.Status, answer.ErrorComment = status, re.sub(r"[^ -~]|\\", "?", cause)[:64]
        return answer

    def _store(self, event: Any, connection: _Connection, sender: str) -> None:
        content = event.request.DataSet.getbuffer()
        if not self._spool.has_room(len(content)):
            raise OSError(errno.ENOSPC, "the spool's disk is full")
        with self._spool.draft(".dcm") as draft:
            draft.touch(mode=0o600)
            with draft.open("ab") as file:
                file.writelines((bytes(128), b"DICM", encode_file_meta(event.file_meta), content))
            header = Header.read(draft, sender)
            if reason := reason_to_ignore(draft):
                self._pipeline.ignore(header, reason)
                return
            connection.image_counts[header.series] += 1
            connection.latest_series = header.series
            sync_to_disk(draft)
            self._pipeline.receive(header, draft)

    def _on_answer(self, event: evt.Event) -> None:
        self._connections[event.assoc].unanswered_bytes = 0

    def _on_end(self, event: evt.Event) -> None:
        connection = self._connections[event.assoc]
        well = event.event == evt.EVT_RELEASED and not connection.was_refused
        self._pipeline.end_association(connection.image_counts, well=well)

    def _on_close(self, event: Any) -> None:
        """A port check that connects and leaves would otherwise count as an association until a timeout."""
        if not self._connections[event.assoc].has_asked:
            event.assoc.dul.to_user_queue.put(None)


def _is_our_fault(error: Exception) -> bool:
    root = error.__cause__ if isinstance(error, ScanError) else error
    return isinstance(root, sqlite3.Error | MemoryError) or bool(isinstance(root, OSError) and root.errno)


def _acceptable(sop_class: str, offered: list[str]) -> list[str]:
    """In the sender's order, but lossy last. Other objects than CT are dropped, so any syntax will do."""
    is_storage = uid_to_service_class(sop_class) in (StorageServiceClass, NonPatientObjectStorageServiceClass)
    if not is_storage and sop_class != VERIFICATION:
        return []
    usable = [
        each for each in dict.fromkeys(offered) if each in READABLE_SYNTAXES or sop_class not in CT_CLASSES
    ]
    return sorted(usable, key=lambda syntax: syntax in _MAY_BE_LOSSY)
