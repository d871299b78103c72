import re

from scripts.api_reference import PAGE, reference


def test_the_reference_has_every_public_name():
    def headings(page):
        return re.findall(r"^##+ .*", page, re.MULTILINE)

    assert headings(PAGE.read_text(encoding="utf-8")) == headings(reference()), "run scripts/api_reference.py"
