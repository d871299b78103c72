"""The node as senders see it, mostly through DCMTK's storescu."""

import shutil
import socket
import subprocess
from contextlib import ExitStack

import imagecodecs
import numpy as np
import pydicom
import pytest
from dicom_peers import dcmtk, is_listening, program, wait_for
from pydicom import uid
from pydicom.encaps import encapsulate
from pynetdicom import AE, build_context, evt
from pynetdicom.sop_class import Verification

from monai_psl.node.pipeline import INTERRUPTED, MADE_AGAIN, SENT_TWICE
from monai_psl.node.receiver import READABLE_SYNTAXES
from monai_psl.node.sender import keep_answers
from monai_psl.node.status import health
from tests.io.builders import disk_full, edit, enhanced
from tests.node.parts import (
    HOUR_S,
    IDENTIFIERS,
    Pacs,
    by_series,
    ct,
    denoised_directly,
    finish,
    listed,
    noisy_hu,
    send,
    spooled_images,
    stored_values,
)


def associate(node, *contexts):
    contexts, handlers = [build_context(*each) for each in contexts], [(evt.EVT_CONN_OPEN, keep_answers)]
    return AE().associate("127.0.0.1", node.receiver.port, contexts, evt_handlers=handlers)


def test_it_answers_an_echo_on_loopback_and_only_from_allowed_senders(start, caplog):
    port = start(allow=["CT1", "CT2"]).receiver.port
    assert is_listening(port)
    assert "Success" in dcmtk("echoscu", port, "-v", "-aet", "CT2")
    assert "Calling AE Title Not Recognized" in dcmtk("echoscu", port, "-aet", "CT3", check=False)
    assert "Rejected 'CT3' at 127.0.0.1: it is not among --allow" in caplog.text


def test_any_order_syntax_and_number_of_associations_give_the_same_pixels(start, pacs, tmp_path):
    node, files = start(), ct(tmp_path / "ct", 6)
    expected = denoised_directly(files, tmp_path / "expected")
    image = pydicom.dcmread(files[2])
    image.PixelData = encapsulate([imagecodecs.jpeg2k_encode(image.pixel_array, codecformat="j2k")])
    image.file_meta.TransferSyntaxUID, image["PixelData"].VR = uid.JPEG2000Lossless, "OB"
    image.save_as(files[2])
    for index, converter in {0: "dcmcjpeg", 4: "dcmcrle"}.items():
        subprocess.run([program(converter), files[index], files[index]], check=True)
    for index, proposal in {3: "-xb", 0: "-xs", 5: "-xd", 2: "-xv", 1: "-xi", 4: "-xr"}.items():
        send(node, files[index], proposal, "--required", "--combine")
    syntaxes = {pydicom.dcmread(path).file_meta.TransferSyntaxUID for path in spooled_images(node)}
    assert len(syntaxes) == 6
    finish(node)
    assert len(by_series(pacs.images)) == 1
    np.testing.assert_array_equal(stored_values(pacs.images), expected)
    assert not np.array_equal(expected, noisy_hu() + 1024)


def test_it_takes_every_syntax_that_is_read_and_never_asks_for_a_lossy_one(start):
    association = associate(
        start(),
        *((uid.CTImageStorage, syntax) for syntax in (*READABLE_SYNTAXES, uid.MPEG2MPML)),
        (uid.EnhancedCTImageStorage, [uid.JPEG2000, uid.ImplicitVRLittleEndian]),
        (uid.VideoEndoscopicImageStorage, uid.MPEG2MPML),
    )
    association.release()
    accepted = [context.transfer_syntax[0] for context in association.accepted_contexts]
    assert accepted == [*READABLE_SYNTAXES, uid.ImplicitVRLittleEndian, uid.MPEG2MPML]


def test_an_enhanced_image_meets_rules_by_its_functional_groups(start, pacs, tmp_path):
    node = start(rules=[{"kernel": "B30", "max_thickness_mm": 1}])
    enhanced(tmp_path / "ct.dcm", noisy_hu()[:3], [0, 1, 2])
    send(node, tmp_path / "ct.dcm", "--required")
    finish(node)
    assert [(image.SOPClassUID, image.NumberOfFrames) for image in pacs.images] == [
        (uid.EnhancedCTImageStorage, 3)
    ]


def test_rules_choose_model_level_and_destinations(start, pacs, tmp_path):
    with Pacs() as lab:
        node = start(
            rules=[
                {"name": "no bone", "description": "*bone*", "skip": True},
                {"sender": "CT2", "model": "psl", "strength": 0.5, "forward": [lab.address, pacs.address]},
                {"body_part": "ABDOMEN", "dose_gain": 2},
            ]
        )
        research, routine = ct(tmp_path / "research"), ct(tmp_path / "routine")
        send(node, *research, "-aet", "CT2")
        send(node, *routine, *ct(tmp_path / "bone", SeriesDescription="Bone 1mm"))
        send(node, *ct(tmp_path / "head", BodyPartExamined="HEAD"))
        finish(node)
    first, second = by_series(pacs.images)
    assert first == lab.images
    expected = denoised_directly(research, tmp_path / "1", model="psl", strength=0.5)
    np.testing.assert_array_equal(stored_values(first), expected)
    np.testing.assert_array_equal(
        stored_values(second), denoised_directly(routine, tmp_path / "2", dose_gain=2)
    )
    assert {each.cause for each in listed(node, "skipped")} == {"by the rule “no bone”", "no rule matches it"}


def test_localizers_other_modalities_and_own_output_are_acknowledged_and_dropped(start, pacs, tmp_path):
    node, files = start(), ct(tmp_path / "ct", 5)
    edit(files[0], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    send(node, *files, *ct(tmp_path / "mr", 2, Modality="MR", SOPClassUID=uid.MRImageStorage))
    assert len(spooled_images(node)) == 4
    finish(node)
    for name, image in zip(("own.dcm", "anonymised.dcm"), pacs.images, strict=False):
        image.save_as(tmp_path / name, enforce_file_format=True)
    edit(tmp_path / "anonymised.dcm", DerivationDescription=..., SeriesInstanceUID="1.2.3")
    send(node, tmp_path / "own.dcm", tmp_path / "anonymised.dcm")
    finish(node)
    assert len(pacs.images) == 4
    causes = " ".join(series.cause for series in listed(node, "skipped"))
    assert "localizer" in causes and "modality MR" in causes and causes.count("by monai-psl") == 2


def test_late_images_have_the_whole_series_made_again(start, pacs, tmp_path, caplog):
    node, files = start(), ct(tmp_path / "ct", 6)
    for part in (files[:4], files[4:]):
        send(node, *part)
        finish(node)
    short, whole = by_series(pacs.images)
    assert len(short) == 4
    np.testing.assert_array_equal(stored_values(whole), denoised_directly(files, tmp_path / "expected"))
    assert MADE_AGAIN in caplog.text and MADE_AGAIN in listed(node, "sent")[0].notes[0]


def test_a_series_that_is_sent_again_is_delivered_once_and_leaves_the_spool(start, pacs, tmp_path):
    files = ct(tmp_path / "ct")
    with start() as node:
        for _ in range(2):
            send(node, *files)
            finish(node)
        node.pipeline.expire(ahead_s=11 * HOUR_S)
        assert not spooled_images(node)
    node = start(strength=0.3)
    send(node, *files, "-xi", "-aet", "PACS")
    finish(node)
    assert len(pacs.images) == 4 and listed(node, "sent")[0].notes == [SENT_TWICE]


def test_a_bad_series_fails_alone_and_is_mended_by_sending_it_again(start, pacs, tmp_path, caplog):
    node, bad = start(), ct(tmp_path / "bad", SeriesDescription="Quixotte, MRN0047113")
    sound = shutil.copy(bad[1], tmp_path)
    edit(bad[1], PixelData=bytes(100))
    one_uid = ct(tmp_path / "one uid", SOPInstanceUID="1.2.3")
    send(node, *bad, *one_uid, *ct(tmp_path / "good", 3))
    finish(node)
    causes = sorted(
        ("cut short" in each.cause, "one SOP Instance UID" in each.cause) for each in listed(node, "failed")
    )
    assert len(pacs.images) == 3 and causes == [(False, True), (True, False)]
    send(node, sound)
    finish(node)
    assert [len(series) for series in by_series(pacs.images)] == [3, 4]
    assert not any(word in caplog.text.lower() for word in IDENTIFIERS)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_header_text_becomes_no_path(start, pacs, tmp_path):
    node, words = start(), "../../escaped"
    files = ct(tmp_path / "ct", SeriesInstanceUID=words, SOPInstanceUID=lambda index: f"{words}/{index}")
    association = associate(node, (uid.CTImageStorage, uid.ExplicitVRLittleEndian))
    assert [association.send_c_store(pydicom.dcmread(file)).Status for file in files] == [0] * 4
    association.release()
    finish(node)
    assert len(pacs.images) == 4 and not list(tmp_path.rglob("*escaped*"))
    assert not any(path.stat().st_mode & 0o077 for path in (node.config.spool, *spooled_images(node)))


def test_a_full_disk_gets_out_of_resources_and_the_series_waits_for_the_rest(start, pacs, tmp_path):
    node, files = start(), ct(tmp_path / "ct")
    association = associate(node, (uid.CTImageStorage, uid.ExplicitVRLittleEndian))
    first, second = map(pydicom.dcmread, files[:2])
    assert association.send_c_store(first).Status == 0
    with disk_full():
        assert association.send_c_store(second).Status == 0xA700
    association.release()
    assert health(node)["status"] == "degraded" and not list(node.config.spool.glob("scratch/*"))
    wait_for(lambda: listed(node, "arriving")[0].notes == [INTERRUPTED])
    send(node, *files[1:])
    finish(node)
    assert len(pacs.images) == 4 and health(node)["status"] == "ok"


def test_a_series_is_not_quiet_while_its_sender_is_in_the_middle_of_an_image(start, tmp_path):
    node, (file,) = start(), ct(tmp_path / "ct", 1)
    association = associate(node, (uid.CTImageStorage, uid.ExplicitVRLittleEndian))
    association.send_c_store(pydicom.dcmread(file))
    assert not node.receiver.series_in_transit()
    association.dul.socket.send(b"\4\0\0\0\1\0")  # only the header of a P-DATA PDU
    node.pipeline.settle(ahead_s=2 * HOUR_S, in_transit=wait_for(node.receiver.series_in_transit))
    assert listed(node, "arriving")
    association.dul.socket.close()
    wait_for(lambda: not node.receiver.series_in_transit())


def test_images_are_refused_before_the_disk_is_quite_full(start, tmp_path):
    node = start(min_free_mb=2**40)
    assert "OutOfResources" in send(node, *ct(tmp_path / "ct", 1), "-v", check=False)
    assert not spooled_images(node)


def test_a_header_that_cannot_be_parsed_is_refused_and_the_association_goes_on(start, tmp_path):
    node, files = start(), ct(tmp_path / "ct", 2)
    subprocess.run([program("dcmconv"), "+td", files[0], files[0]], check=True)
    files[0].write_bytes(files[0].read_bytes()[:400] + b"\xff" * 100)
    syntaxes = (uid.DeflatedExplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
    association = associate(node, *((uid.CTImageStorage, syntax) for syntax in syntaxes))
    assert [association.send_c_store(file).Status for file in files] == [0xC000, 0]
    association.release()
    assert len(spooled_images(node)) == 1 and health(node)["status"] == "ok"


def test_an_object_over_the_limit_is_cut_off(start, tmp_path, caplog):
    node, files = start(max_object_mb=0.05), ct(tmp_path / "ct")
    edit(files[3], ICCProfile=bytes(200_000))
    with pytest.raises(RuntimeError, match="storescu failed"):
        send(node, *files)
    assert len(spooled_images(node)) == 3 and "max_object_mb" in caplog.text


def test_associations_are_limited_and_port_checks_do_not_count(start):
    node = start(max_associations=2)
    for _ in range(3):
        socket.create_connection(("127.0.0.1", node.receiver.port)).close()
    with ExitStack() as stack:
        for _ in range(2):
            held = wait_for(lambda: (each := associate(node, (Verification,))).is_established and each)
            stack.callback(held.release)
        assert "Local Limit Exceeded" in dcmtk("echoscu", node.receiver.port, check=False)
    wait_for(lambda: "Success" in dcmtk("echoscu", node.receiver.port, "-v", check=False))
