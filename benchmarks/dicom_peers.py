"""Real DICOM programs on 127.0.0.1, for the node's tests and benchmark: DCMTK, Orthanc and the node."""

import atexit
import functools
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

# Neither storescp nor Orthanc can be told which address to listen on.
_LOOPBACK_ONLY = """
#define _GNU_SOURCE
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>
int bind(int fd, __CONST_SOCKADDR_ARG given, socklen_t size) {
    struct sockaddr_in address = *given.__sockaddr_in__;
    if (address.sin_family != AF_INET) return syscall(SYS_bind, fd, given.__sockaddr__, size);
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return syscall(SYS_bind, fd, &address, sizeof address);
}
"""


def program(name: str) -> str | None:
    """The system's own: pynetdicom installs scripts under DCMTK's names."""
    return shutil.which(name, path=os.pathsep.join([os.defpath, "/usr/sbin", "/usr/local/bin"]))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition: Callable[[], Any], timeout_s: float = 120) -> Any:
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {timeout_s} s")
        time.sleep(0.03)
    return result


def start_dcmtk(name: str, port: int, *arguments: object) -> subprocess.Popen:
    """storescu or echoscu. Options may come after the files."""
    command = [program(name), "127.0.0.1", port, *arguments]
    return subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def dcmtk(name: str, port: int, *arguments: object, check: bool = True) -> str:
    """What it printed."""
    process = start_dcmtk(name, port, *arguments)
    output = process.communicate(timeout=120)[0]
    if check and process.returncode:
        raise RuntimeError(f"{name} failed: {output}")
    return output


def http_json(port: int, path: str, body: object = None) -> Any:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    data = None if body is None else json.dumps(body).encode()
    with direct.open(f"http://127.0.0.1:{port}{path}", data, timeout=60) as answer:
        return json.load(answer)


@functools.cache
def _loopback_library() -> str:
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    library = f"{folder}/loopback.so"
    command = ["cc", "-shared", "-fPIC", "-o", library, "-x", "c", "-"]
    subprocess.run(command, input=_LOOPBACK_ONLY, text=True, check=True)
    return library


@contextmanager
def _server(name: str, *arguments: object, ports: list[int]) -> Iterator[None]:
    command = list(map(str, [program(name), *arguments]))
    environment = os.environ | {"LD_PRELOAD": _loopback_library()}
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: process.poll() is not None or all(map(is_listening, ports)))
            if process.poll() is not None:
                raise RuntimeError(f"{name} ended with status {process.returncode}")
            yield
        finally:
            process.kill()


def is_listening(port: int) -> bool:
    """On 127.0.0.1 alone. It asks Linux, so that the server sees no empty connection."""
    return f"0100007F:{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()


@contextmanager
def storescp(folder: Path, port: int, *options: object) -> Iterator[None]:
    """It keeps every copy that it gets."""
    folder.mkdir(exist_ok=True)
    with _server(
        "storescp", port, "--unique-filenames", "--output-directory", folder, *options, ports=[port]
    ):
        yield


@contextmanager
def orthanc(folder: Path, port: int, **settings: object) -> Iterator[int]:
    """Gives the port of its REST API."""
    folder.mkdir(exist_ok=True)
    http_port, config = free_port(), folder / "orthanc.json"
    storage = {"StorageDirectory": str(folder / "storage"), "HttpThreadsCount": 2}
    config.write_text(json.dumps({"DicomPort": port, "HttpPort": http_port, **storage, **settings}))
    with _server("Orthanc", config, ports=[port, http_port]):
        yield http_port


@contextmanager
def serve(log: Path, *arguments: object) -> Iterator[subprocess.Popen]:
    """`monai-psl serve`, once it listens. The process gets a `port`, and its log is added to `log`."""
    command = [sys.executable, "-m", "monai_psl", "serve", "--port", "0", *map(str, arguments)]
    with log.open("ab") as file:
        start = file.tell()
        process: Any = subprocess.Popen(command, stdout=file, stderr=file)

    def port() -> re.Match | None:
        if process.poll() is not None:
            raise RuntimeError(log.read_text())
        return re.search(rb"listens as .* port (\d+)", log.read_bytes()[start:])

    with process:
        try:
            process.port = int(wait_for(port)[1])
            yield process
        finally:
            process.kill()


def children(process: subprocess.Popen) -> list[int]:
    found = []
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            if f"\nPPid:\t{process.pid}\n" in status.read_text():
                found.append(int(status.parent.name))
    return found
