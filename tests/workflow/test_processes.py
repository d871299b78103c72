import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import mlflow
import torch

from monai_psl.catalog import model_folder, overlay_file

# Both commands in one launch, because each process takes seconds to import MONAI.
PROGRAM = """
import os, sys, monai.bundle
configs = [*sys.argv[1:3], "spy.yaml"]
monai.bundle.run(config_file=configs, dataset_dir="scans", output_dir="model", iterations=3)
sys.stderr = open(f"inference{os.environ['RANK']}.log", "w")
monai.bundle.run(config_file=sys.argv[3], dataset_dir="scans", output_dir="out")
sys.stderr.flush()
"""


def test_two_processes_train_one_model_and_share_the_scans(sharp_nifti):
    Path("scans").mkdir()
    for name in "abc":
        shutil.copyfile(sharp_nifti, f"scans/{name}.nii")
    Path("spy.yaml").write_text("+train#handlers: [{_target_: tests.workflow.parts.SaveEachRank}]")
    Path("program.py").write_text(PROGRAM)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    configs = model_folder("psl") / "configs"
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    arguments = [configs / "train.yaml", overlay_file("multi_process"), configs / "inference.yaml"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run(
        [*launch, f"--master-port={port}", "program.py", *arguments], env=environment, check=True, timeout=600
    )

    first, second = (torch.load(f"rank{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    assert not torch.equal(first["batch"], second["batch"])
    assert "distributed: true" not in Path("model/configs/train.yaml").read_text()
    client = mlflow.MlflowClient(f"sqlite:///{Path('mlflow.db').absolute()}")
    runs = client.search_runs([client.get_experiment_by_name("monai-psl").experiment_id])
    assert [(run.info.status, run.data.params["processes"]) for run in runs] == [("FINISHED", "2")]

    assert sorted(path.name for path in Path("out").iterdir()) == ["a.nii", "b.nii", "c.nii"]
    assert "2 scans denoised." in Path("inference0.log").read_text()
    assert "1 scan denoised." in Path("inference1.log").read_text()
