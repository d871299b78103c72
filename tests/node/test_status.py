"""The status page, in Chromium, and the health check."""

import json
from http.client import HTTPConnection

import pytest
from dicom_peers import is_listening, wait_for

from monai_psl.node.pipeline import MADE_AGAIN
from monai_psl.node.status import status_server
from tests.node.parts import IDENTIFIERS, ct, finish, listed, send, settle

MARKUP = "<img src=x onerror=alert(1)><b>Quixotte"


def request(port, method, path, **headers):
    connection = HTTPConnection("127.0.0.1", port)
    connection.request(method, path, headers=headers)
    with connection.getresponse() as answer:
        return answer.status, answer.read()


def test_the_page_shows_every_state_and_its_button_retries(start, pacs, tmp_path, browser):
    node, late = start(), ct(tmp_path / "late", 5, SeriesDescription="Liver")
    statuses = {"refused": 0xA900, "busy": 0xA700}
    pacs.answer = lambda event: sum(v for k, v in statuses.items() if k in event.dataset.SeriesDescription)
    send(node, *late[:3], *ct(tmp_path / "refused", SeriesDescription="refused MRN0047113"))
    finish(node)
    send(node, *late[3:], *ct(tmp_path / "busy", SeriesDescription="busy"))
    settle(node)
    wait_for(lambda: listed(node, "sent") and [each for each in listed(node, "sending") if node.delays(each)])
    send(node, *ct(tmp_path / "scout", 1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]))
    send(node, *ct(tmp_path / "arriving", 3, SeriesDescription=MARKUP), "-aet", "<i>CT</i>")

    with status_server(node) as port, browser.new_page() as page:
        page.goto(f"http://127.0.0.1:{port}/")
        shown = {
            name: page.inner_text(f"#{name}") for name in ("arriving", "waiting", "sent", "failed", "skipped")
        }
        assert "<img src=x onerror=alert(1)><b>…" in shown["arriving"] and "<i>CT</i>" in shown["arriving"]
        assert page.inner_text("#arriving td.images") == "3" and not page.locator("img, b, i").count()
        assert "busy" in shown["waiting"] and "A700 (Refused: Out of Resources)" in shown["waiting"]
        for words in (
            "Liver",
            MADE_AGAIN,
            f"Delivered to {pacs.address}",
            "after it was complete",
            "Denoised in",
        ):
            assert words in shown["sent"]
        assert (
            "A900" in shown["failed"] and "kept until" in shown["failed"] and "localizer" in shown["skipped"]
        )
        assert not any(word in page.content().lower() for word in IDENTIFIERS)

        del statuses["refused"]
        page.click("#failed button")
        wait_for(lambda: len(listed(node, "sent")) == 2)
        page.goto(f"http://localhost:{port}/")
        assert "refused" in page.inner_text("#sent") and not page.locator("#failed tr").count()


@pytest.mark.parametrize("min_free_mb, code, word", [(0, 200, "ok"), (2**40, 503, "failing")])
def test_the_health_check_fails_when_images_are_refused(start, min_free_mb, code, word):
    with status_server(start(min_free_mb=min_free_mb)) as port:
        status, body = request(port, "GET", "/health")
    assert (status, json.loads(body)["status"]) == (code, word)


def test_only_local_pages_are_answered(start):
    with status_server(start(bind="127.0.0.1", allow="CT")) as port:
        assert is_listening(port)
        assert request(port, "GET", "/", Host="elsewhere.example")[0] == 403
        assert request(port, "POST", f"/retry/{'0' * 16}", Origin="http://elsewhere.example")[0] == 403
        assert request(port, "POST", f"/retry/{'0' * 16}")[0] == 303
        assert request(port, "GET", "/../spool/ledger.sqlite")[0] == 404
