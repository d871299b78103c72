import re
from pathlib import Path


def test_the_example_explains_a_pixel(capsys):
    page = (Path(__file__).parents[2] / "docs" / "hybrid.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(example, {})
    assert "noisy pixel" in capsys.readouterr().out
