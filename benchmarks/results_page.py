"""Put a benchmark's table between its markers in docs/results.md."""

import argparse
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from monai_psl.io import Scan

RESULTS_PAGE = Path(__file__).resolve().parents[1] / "docs" / "results.md"


def scan_name(scan: Scan) -> str:
    return scan.files[0].parent.name if scan.format == "dicom" else scan.files[0].name.split(".")[0]


def add_table_options(parser: argparse.ArgumentParser, names: Collection[str]) -> None:
    parser.add_argument("--only", nargs="+", choices=names, default=list(names), help="default: all")
    parser.add_argument("--write", action="store_true", help="also put the tables in docs/results.md")


def show_tables(tables: Mapping[str, Callable[[], str]], args: argparse.Namespace) -> None:
    """Make the chosen tables one at a time, and print each as soon as it is there."""
    for name in args.only:
        table = tables[name]()
        print(f"## {name}\n\n{table}\n", flush=True)
        if args.write:
            replace_table(RESULTS_PAGE, name, table)


def replace_table(page: Path, name: str, table: str) -> None:
    start, end = f"<!-- table: {name} -->", f"<!-- end: {name} -->"
    pattern = re.compile(f"{re.escape(start)}.*?{re.escape(end)}", re.DOTALL)
    text, count = pattern.subn(lambda _: f"{start}\n{table.strip()}\n{end}", page.read_text("utf-8"))
    if count != 1:
        raise SystemExit(f"{page} must hold {start} and {end} once each.")
    page.write_text(text, "utf-8")
