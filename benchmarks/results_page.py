"""Put a benchmark's table between its markers in docs/results.md."""

import re
from pathlib import Path

RESULTS_PAGE = Path(__file__).resolve().parents[1] / "docs" / "results.md"


def replace_table(page: Path, name: str, table: str) -> None:
    start, end = f"<!-- table: {name} -->", f"<!-- end: {name} -->"
    pattern = re.compile(f"{re.escape(start)}.*?{re.escape(end)}", re.DOTALL)
    text, count = pattern.subn(lambda _: f"{start}\n{table.strip()}\n{end}", page.read_text("utf-8"))
    if count != 1:
        raise SystemExit(f"{page} must hold {start} and {end} once each.")
    page.write_text(text, "utf-8")
