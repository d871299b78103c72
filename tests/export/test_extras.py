import pytest

import monai_psl.cli.export
import monai_psl.deploy.__main__
from monai_psl.cli import main


@pytest.mark.parametrize(
    ("program", "arguments", "extra"),
    [
        (main, ["export", "-o", "model.onnx"], "onnx"),
        (main, ["package", "-o", "staged"], "deploy"),
        (monai_psl.deploy.__main__.main, [], "deploy"),
    ],
)
def test_a_missing_extra_is_named(program, arguments, extra, monkeypatch, capsys):
    for module in (monai_psl.cli.export, monai_psl.deploy):
        monkeypatch.setattr(module, "find_spec", lambda name: None)
    with pytest.raises(SystemExit, match="1"):
        program(arguments)
    assert f"pip install '.[{extra}]'" in capsys.readouterr().err
