"""The node as destinations see it."""

import socket
import subprocess
import threading

import numpy as np
import pytest
from dicom_peers import free_port, http_json, orthanc, start_dcmtk, storescp, wait_for
from pydicom import uid
from pynetdicom.dimse import DIMSEServiceProvider

from monai_psl.errors import UsageError
from monai_psl.node.sender import MAX_REFUSALS
from monai_psl.node.status import health
from tests.node.parts import (
    Pacs,
    by_series,
    ct,
    denoised_directly,
    finish,
    listed,
    read_folder,
    send,
    settle,
    stored_values,
)


def outage(node):
    settle(node)
    return wait_for(lambda: " ".join(sender.outage.cause for sender in node.senders.values()).strip())


def test_ten_studies_at_once_reach_orthanc_which_forwards_them_back_without_a_loop(start, tmp_path):
    port, script = free_port(), tmp_path / "forward.lua"
    node = start(forward=f"ORTHANC@127.0.0.1:{port}")
    script.write_text("function OnStoredInstance(id) SendToModality(id, 'denoise') end")
    modalities = {"denoise": ["DENOISE", "127.0.0.1", node.receiver.port]}
    studies = [ct(tmp_path / f"{index}", 2 + index % 2) for index in range(10)]
    with orthanc(tmp_path / "orthanc", port, DicomModalities=modalities, LuaScripts=[str(script)]) as rest:
        senders = [start_dcmtk("storescu", node.receiver.port, *files) for files in studies]
        assert [(sender.communicate()[0], sender.returncode) for sender in senders] == [("", 0)] * 10
        finish(node)
        wait_for(lambda: len(listed(node, "skipped")) == 10)
        finish(node)
        series = http_json(rest, "/series?expand")
    assert sorted(len(each["Instances"]) for each in series) == [2] * 5 + [3] * 5
    assert len({each["ParentStudy"] for each in series}) == len(listed(node, "sent")) == 10
    assert all("Denoised" in each["MainDicomTags"]["SeriesDescription"] for each in series)


def test_an_outage_holds_up_only_its_own_destination_which_takes_only_implicit_vr(
    start, pacs, tmp_path, caplog
):
    port, files = (
        free_port(),
        ct(tmp_path / "ct", SpecificCharacterSet="ISO_IR 100", SeriesDescription="Schädel"),
    )
    node = start(forward=[f"OLD@127.0.0.1:{port}", pacs.address])
    send(node, *files)
    assert "Connection refused" in outage(node) and health(node)["status"] == "degraded"
    wait_for(lambda: len(pacs.images) == 4 and "next try in 0.08 s" in caplog.text)
    with storescp(tmp_path / "old", port, "+xi"):
        finish(node)
    images = read_folder(tmp_path / "old")
    assert {image.file_meta.TransferSyntaxUID for image in images} == {uid.ImplicitVRLittleEndian}
    assert sorted(each.SOPInstanceUID for each in images) == sorted(
        each.SOPInstanceUID for each in pacs.images
    )
    np.testing.assert_array_equal(stored_values(images), denoised_directly(files, tmp_path / "expected"))
    assert "Schädel" in images[0].SeriesDescription and health(node)["status"] == "ok"


def test_a_busy_or_aborting_destination_is_tried_until_it_has_each_image_once(start, pacs, tmp_path):
    statuses = iter([0, *[0xA700] * MAX_REFUSALS, 0xB000, None, 0, 0])

    def answer(event):
        if (status := next(statuses)) is None:
            event.assoc.abort()
        return status

    pacs.answer, node = answer, start()
    send(node, *ct(tmp_path / "ct"))
    finish(node)
    assert sorted(image.InstanceNumber for image in pacs.images) == [1, 2, 3, 4] and listed(node, "sent")


@pytest.mark.parametrize("status", [0xA700, 0xA900])
def test_a_series_that_is_turned_down_holds_up_no_other(start, pacs, tmp_path, status):
    pacs.answer, node = lambda event: status * ("odd" in event.dataset.SeriesDescription), start()
    send(node, *ct(tmp_path / "odd", SeriesDescription="odd"), *ct(tmp_path / "plain", 3))
    settle(node)
    wait_for(lambda: listed(node, "sent"))
    (odd,) = wait_for(lambda: listed(node, "sending" if status == 0xA700 else "failed"))
    assert len(pacs.images) == 3 and f"{status:04X}" in odd.cause + str(node.delays(odd))
    pacs.answer = lambda event: 0
    node.retry(odd.key)
    finish(node)
    assert [len(series) for series in by_series(pacs.images)] == [3, 4]


def test_a_destination_that_rejects_the_node_or_the_class_says_so(start, pacs, tmp_path):
    pacs.entity.require_calling_aet = ["SOMEONE"]
    with Pacs(classes=[uid.MRImageStorage]) as mr_only:
        node = start(forward=[pacs.address, mr_only.address])
        send(node, *ct(tmp_path / "ct"))
        assert "Calling AE title not recognised" in outage(node)
        pacs.entity.require_calling_aet = []
        finish(node)
    assert len(pacs.images) == 4 and "does not take CT Image Storage" in listed(node, "failed")[0].cause


def test_an_answer_is_not_lost_to_pynetdicoms_poll_for_requests(start, pacs, tmp_path, monkeypatch):
    get_message = DIMSEServiceProvider.get_msg

    def lose_the_race(provider, block=False):
        if block:
            wait_for(provider.msg_queue.qsize)
            provider.get_msg(block=False)
        return get_message(provider, block)

    monkeypatch.setattr(DIMSEServiceProvider, "get_msg", lose_the_race)
    node = start()
    send(node, *ct(tmp_path / "ct"))
    finish(node)
    assert len(pacs.images) == 4


def test_a_stop_does_not_wait_for_a_destination_that_hangs(start, pacs, tmp_path):
    storing, stopped = threading.Event(), threading.Event()
    pacs.answer = lambda event: (storing.set(), stopped.wait(), 0xA700)[-1]
    with start() as node:
        send(node, *ct(tmp_path / "ct"))
        settle(node)
        wait_for(storing.is_set)
    assert not any(thread.name.startswith("Sending") for thread in threading.enumerate())
    stopped.set()
    pacs.answer = lambda event: 0
    finish(start())
    assert len(pacs.images) == 4


@pytest.fixture(scope="module")
def identities(tmp_path_factory):
    """The key and self-signed certificate of each party."""
    folder, found = tmp_path_factory.mktemp("tls"), {}
    for name in ("node", "scanner", "pacs"):
        found[name] = key, certificate = folder / f"{name}.key", folder / f"{name}.crt"
        request = (
            f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
        )
        subprocess.run(
            [*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
        )
    return found


def test_tls_works_both_ways_and_only_with_trusted_peers(start, identities, tmp_path, caplog):
    port, files = free_port(), ct(tmp_path / "ct")
    own, trust_node = (
        dict(zip(("key", "certificate"), identities["node"], strict=True)),
        ("+cf", identities["node"][1]),
    )
    node = start(
        listen_tls=own | {"authority": identities["scanner"][1]},
        forward_tls=own | {"authority": identities["pacs"][1]},
        forward=f"PACS@tls://127.0.0.1:{port}",
    )
    for untrusted in ([], ["+tla", *trust_node], ["+tls", *identities["pacs"], *trust_node]):
        with pytest.raises(RuntimeError, match="storescu failed"):
            send(node, *files, *untrusted)
    wait_for(lambda: caplog.text.count("The connection from 127.0.0.1 failed") == 3)
    with socket.create_connection(("127.0.0.1", node.receiver.port)):  # a silent peer holds up no other
        send(node, *files, "+tls", *identities["scanner"], *trust_node)
    with storescp(tmp_path / "pacs", port, "+tls", *identities["scanner"], *trust_node):
        assert "certificate verify failed" in outage(node)
    assert not read_folder(tmp_path / "pacs")
    with storescp(tmp_path / "pacs", port, "+tls", *identities["pacs"], *trust_node):
        finish(node)
    assert len(read_folder(tmp_path / "pacs")) == 4


def test_a_key_that_does_not_fit_is_named(start, identities):
    with pytest.raises(UsageError, match="TLS cannot use .*pacs.key"):
        start(listen_tls={"certificate": identities["node"][1], "key": identities["pacs"][0]})
    assert start().receiver.port  # the failed start gave the spool back
