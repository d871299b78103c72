"""The node's connections: who is at the other end, TLS, and sockets that neither stall nor hang."""

import re
import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pynetdicom import AE, evt

from monai_psl import __version__
from monai_psl.errors import UsageError
from monai_psl.io.dicom.files import IMPLEMENTATION_UID

CONNECT_TIMEOUT_S = 10
IDLE_TIMEOUT_S = 120

_AE_TITLE = re.compile(r"[ -\[\]-~]{1,16}")
_ADDRESS = re.compile(r"(.+)@(tls://)?(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):([0-9]{1,5})")


def check_ae_title(title: str) -> str:
    if not _AE_TITLE.fullmatch(title.strip()):
        raise ValueError(f"{title!r} is no AE title, which has 1 to 16 ASCII characters and no backslash")
    return title.strip()


@dataclass(frozen=True)
class Peer:
    """A destination."""

    ae_title: str
    host: str
    port: int
    tls: bool = False

    @classmethod
    def parse(cls, address: object) -> "Peer":
        match = _ADDRESS.fullmatch(str(address).strip())
        if not match or not 0 < int(match[5]) < 65536:
            raise ValueError(f"{address!r} is not AE@HOST:PORT, such as PACS@127.0.0.1:4242")
        return cls(check_ae_title(match[1]), match[3] or match[4], int(match[5]), bool(match[2]))

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.ae_title}@{'tls://' * self.tls}{host}:{self.port}"


def tls_context(
    *, listening: bool, certificate: Path | None, key: Path | None, authority: Path | None
) -> ssl.SSLContext:
    """TLS 1.2 or later. With an `authority`, the peer must show a certificate that it signed."""
    try:
        purpose = ssl.Purpose.CLIENT_AUTH if listening else ssl.Purpose.SERVER_AUTH
        context = ssl.create_default_context(purpose, cafile=authority)
        if certificate:
            context.load_cert_chain(certificate, key, password="")  # OpenSSL would otherwise prompt
    except OSError as error:
        files = ", ".join(str(file) for file in (certificate, key, authority) if file)
        raise UsageError(
            f"TLS cannot use {files}: {error.strerror}. Give PEM files, and a key with no passphrase."
        ) from error
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    if authority:
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def application_entity(ae_title: str) -> AE:
    entity = AE(ae_title)
    entity.implementation_class_uid = IMPLEMENTATION_UID
    entity.implementation_version_name = f"PSL_{__version__}"[:16]
    entity.connection_timeout = entity.acse_timeout = CONNECT_TIMEOUT_S
    entity.network_timeout = entity.dimse_timeout = IDLE_TIMEOUT_S
    return entity


def socket_of(association: Any) -> socket.socket:
    """It is None once the association has ended."""
    return association.dul.socket.socket


def _prepare_socket(event: evt.Event) -> None:
    connection = socket_of(event.assoc)
    connection.settimeout(IDLE_TIMEOUT_S)  # pynetdicom would wait for ever on a peer that stops mid-message
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _acknowledge_at_once(event: evt.Event) -> None:
    """DCMTK holds back the rest of a message until its start is acknowledged, which Linux delays by 40 ms."""
    if hasattr(socket, "TCP_QUICKACK") and (connection := socket_of(event.assoc)):
        with suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


SOCKET_HANDLERS = ((evt.EVT_CONN_OPEN, _prepare_socket), (evt.EVT_DATA_SENT, _acknowledge_at_once))


def hang_up(connection: socket.socket | None) -> None:
    """End a connection from any thread, and wake whatever waits on it."""
    if connection is not None:
        with suppress(OSError):
            socket.socket.shutdown(connection, socket.SHUT_RDWR)  # under TLS too, which stays in place
