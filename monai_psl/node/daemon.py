"""The node as a process: its log, its signals and its end."""

import logging
import os
import signal
import sqlite3
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack

from monai_psl import __version__
from monai_psl.errors import PslError
from monai_psl.node.config import Config
from monai_psl.node.denoiser import DenoiserProcess
from monai_psl.node.loops import describe_fault
from monai_psl.node.service import Node
from monai_psl.node.status import status_server

log = logging.getLogger(__name__)


def serve(config: Config, prepare: Callable[[], None], *, quiet: bool = False) -> None:
    """Be the node until SIGTERM or Ctrl-C. It takes the process over: its log, umask and signals."""
    os.umask(0o077)
    warnings.simplefilter("ignore")  # parsers quote headers
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    node_log = logging.getLogger(__package__)
    node_log.addHandler(handler)
    node_log.setLevel(logging.WARNING if quiet else logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        try:
            node = stack.enter_context(Node(config, lambda config: DenoiserProcess(config, prepare)))
            if config.http_port is not None:
                log.info(
                    "The status page is at http://127.0.0.1:%d/", stack.enter_context(status_server(node))
                )
            log.info(
                "monai-psl %s listens as %s on %s, port %d%s, and forwards to %s. For research use only.",
                *(__version__, config.ae_title, node.receiver.host, node.receiver.port),
                *(" with TLS" * bool(config.listen_tls), ", ".join(config.destinations) or "nowhere"),
            )
            while True:
                time.sleep(1)
        except sqlite3.Error as error:
            raise PslError(f"{config.spool}: {describe_fault(error)}") from error
        except KeyboardInterrupt:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
    log.info("Stopped. What is left in the spool is finished after the next start.")
