"""`monai-psl serve` as a process: kills, signals and its log."""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from dicom_peers import children, dcmtk, free_port, http_json, serve, start_dcmtk, storescp, wait_for

from monai_psl.cli import main
from tests.node.parts import IDENTIFIERS, by_series, ct, read_folder, stored_values

pytestmark = pytest.mark.usefixtures("real_peers")


def is_running(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


@pytest.mark.parametrize("seed", range(int(os.environ.get("NODE_KILL_SEEDS", 1))))
def test_kills_at_random_moments_lose_nothing_and_make_no_second_series(tmp_path, seed):
    chance, port, log, spool = random.Random(seed), free_port(), tmp_path / "log", tmp_path / "spool"
    unsent = [file for index in range(8) for file in ct(tmp_path / f"ct/{index}", 6)]
    main(["denoise", str(tmp_path / "ct/0"), "-o", str(tmp_path / "expected"), "-q"])
    http_port, config = free_port(), tmp_path / "node.yaml"
    config.write_text(f"settle: 1.5\nlate_seconds: 4\nhttp_port: {http_port}\n")
    options = ("--forward", f"PACS@127.0.0.1:{port}", "--spool", spool, "--config", config)

    def logged(event):
        return log.read_text().count(event)

    with storescp(tmp_path / "pacs", port):
        for event in ("is arriving", "is denoised", "is delivered", None):
            with serve(log, *options) as node:
                sender = start_dcmtk("storescu", node.port, *unsent, "-v") if unsent else None
                helpers = children(node)
                if event:
                    count = min(logged(event) + chance.randint(1, 3), 6)
                    wait_for(lambda: logged(event) >= count)  # noqa: B023
                    time.sleep(chance.uniform(0, 0.03))
                    node.kill()
                else:
                    wait_for(lambda: http_json(http_port, "/health")["series"]["sent"] == 8)
            if sender:  # like a scanner, it never sends again what was acknowledged
                unsent = unsent[sender.communicate()[0].count("Store Response (Success)") :]
            wait_for(lambda: not any(map(is_running, helpers)))  # noqa: B023

    all_series = by_series(read_folder(tmp_path / "pacs"))
    assert len(all_series) == len({series[0].StudyInstanceUID for series in all_series}) == 8
    expected = stored_values(read_folder(tmp_path / "expected"))
    for series in all_series:
        np.testing.assert_array_equal(
            stored_values({each.SOPInstanceUID: each for each in series}.values()), expected
        )


def test_it_outlives_its_denoiser_keeps_patients_out_of_the_log_and_stops_on_sigterm(tmp_path, pacs):
    log, spool, http_port, config = tmp_path / "log", tmp_path / "spool", free_port(), tmp_path / "node.yaml"
    config.write_text("spool: spool\nlate_seconds: 0\n")
    files = ct(tmp_path / "ct", SpecificCharacterSet="ISO_IR 100", SeriesDescription="Zebedee " * 9)
    with serve(
        log, "--config", config, "--forward", pacs.address, "--settle", 1, "--http-port", http_port
    ) as node:
        (denoiser,) = (
            pid for pid in children(node) if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()
        )
        os.kill(denoiser, signal.SIGKILL)
        dcmtk("storescu", node.port, *files)
        wait_for(lambda: "left the spool" in log.read_text())  # a walk would race with the removal
        assert len(pacs.images) == 4 and not list(spool.rglob("*.dcm"))
        assert http_json(http_port, "/health")["series"]["sent"] == 1
        assert not any(path.stat().st_mode & 0o077 for path in spool.rglob("*"))
        helpers = children(node)
        node.terminate()
        assert node.wait(60) == 0
    wait_for(lambda: not any(map(is_running, helpers)))
    lines = log.read_text().splitlines()
    assert "Stopped" in lines[-1] and all(line[:4].isdigit() for line in lines)
    assert not any(word in log.read_text().lower() for word in IDENTIFIERS)


def test_a_wrong_model_stops_it_before_it_listens_and_it_imports_neither_torch_nor_monai(tmp_path):
    code = (
        "import atexit, sys; from monai_psl.cli import main; "
        "atexit.register(lambda: print({'torch', 'monai'} & set(sys.modules))); main()"
    )
    options = ["--forward", "PACS@127.0.0.1:1", "--spool", tmp_path, "--port", "0", "--model", "nonesuch"]
    done = subprocess.run([sys.executable, "-c", code, "serve", *options], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "set()\n")
    assert "is no model" in done.stderr and len(done.stderr.splitlines()) == 1
