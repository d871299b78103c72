"""What becomes of a series in any order of events, and after a power cut at any step. No network."""

import errno
import os
import shutil
import stat
import tempfile
import uuid
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_psl.errors import PslError, UsageError
from monai_psl.io.staging import sync_to_disk
from monai_psl.node import loops
from monai_psl.node.config import load_config
from monai_psl.node.denoiser import DenoiserDied, Outcome
from monai_psl.node.header import Header
from monai_psl.node.ledger import Ledger, State
from monai_psl.node.pipeline import DAY_S, INTERRUPTED, MADE_AGAIN, MADE_APART, Pipeline
from monai_psl.node.rules import Traits
from monai_psl.node.spool import Spool
from monai_psl.node.worker import MAX_CRASHES, Worker

ONE, TWO = "ONE@127.0.0.1:1", "TWO@127.0.0.1:2"


class Rig:
    """A node whose threads the test plays. Its denoiser makes a new UID each time, so a second making shows.

    Attributes:
        delivered: (destination, series UID, images) of each delivery.
    """

    def __init__(self, folder, **options):
        self.config = load_config(**{"spool": folder, "forward": [ONE, TWO]} | options)
        self.delivered, self.acknowledged, self.while_denoising = [], set(), lambda: None
        self.start()

    def start(self):
        self.spool = Spool(self.config.spool)
        self.pipeline = Pipeline(self.config, self.spool)
        self.worker = Worker(self, self.spool, self.pipeline)

    def restart(self):
        self.spool.ledger.close()
        self.start()

    def denoise(self, rule, files, out):
        series_uid = uuid.uuid4().hex
        for file in files:
            (out / file.name).write_text(f"{series_uid} {file.read_text()}")
        self.while_denoising()
        return Outcome()

    def receive(self, images):
        for image in images:
            with self.spool.draft() as draft:
                draft.write_text(image)
                sync_to_disk(draft)
                self.pipeline.receive(Header("series", image, 1, Traits("CT"), ""), draft)
            self.acknowledged.add(image)
        self.pipeline.end_association({"series": len(images)}, well=True)

    def settle(self):
        self.pipeline.settle(ahead_s=DAY_S)

    def deliver(self, destination, refusal=""):
        if series := self.pipeline.next_delivery(destination, lambda key: True):
            files = self.spool.output(series.key, series.output_revision)
            uids, images = zip(*(file.read_text().split() for file in files), strict=True)
            assert len(set(uids)) == 1 and len(files) == series.output_count
            if not refusal:
                self.delivered.append((destination, uids[0], "".join(images)))
            self.pipeline.finish_delivery(series, destination, refusal)

    def expire(self, days=1):
        self.pipeline.expire(ahead_s=days * DAY_S)

    def finish(self):
        self.settle()
        self.worker.step()
        for destination in self.config.destinations:
            self.deliver(destination)

    def got(self, destination=ONE):
        return [images for place, _, images in self.delivered if place == destination]

    @property
    def series(self):
        return self.spool.ledger.get("series")

    def check_nothing_lost_or_doubled(self):
        for destination in (ONE, TWO):
            assert set("".join(self.got(destination))) >= self.acknowledged
        assert len({each[1:] for each in self.delivered}) == len({each[2] for each in self.delivered})


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path / "spool")


def test_a_series_settles_after_its_quiet_and_later_if_its_sender_was_cut_off(rig):
    rig.receive("a")  # with one image to an association, a kill between two cuts the sender off too
    rig.pipeline.settle(ahead_s=0)
    assert rig.series.state == State.ARRIVING
    for cut_off in (lambda: rig.pipeline.end_association({"series": 1}, well=False), rig.restart):
        cut_off()
        rig.pipeline.settle(ahead_s=31)
        assert rig.pipeline.newest(State.ARRIVING, 1)[0].notes == [INTERRUPTED]
    rig.receive("bc")
    rig.restart()
    rig.pipeline.settle(ahead_s=31)
    assert rig.series.state == State.WAITING


def test_images_that_come_during_denoising_give_one_whole_series(rig):
    rig.receive("ab")
    rig.while_denoising = lambda: rig.receive("c")
    rig.finish()
    assert not rig.delivered and rig.series.notes == [MADE_AGAIN]
    rig.finish()  # the copy of c that comes this time changes nothing
    assert rig.got() == ["abc"]


def test_images_that_come_after_the_rest_has_left_are_delivered_and_a_resend_makes_it_whole(rig):
    for images in ("ab", "bc", "c", "abc", "abc", "a"):
        rig.receive(images)
        rig.finish()
        assert (MADE_APART in rig.series.notes) == (images in ("bc", "c"))
        rig.expire()
        assert not list(rig.config.spool.rglob("*.dcm"))
    assert rig.got() == ["ab", "c", "abc"]


def test_a_failed_series_is_kept_for_its_time_and_a_resend_goes_only_where_it_is_missing(rig):
    rig.receive("ab")
    rig.settle()
    rig.worker.step()
    rig.deliver(ONE)
    rig.deliver(TWO, "no")
    rig.expire(days=6.9)
    assert rig.series.cause == f"{TWO}: no" and len(list(rig.config.spool.rglob("*.dcm"))) == 4
    rig.expire(days=7.1)
    assert not list(rig.config.spool.rglob("*.dcm"))
    rig.receive("ab")
    rig.finish()
    assert rig.got(ONE) == rig.got(TWO) == ["ab"]
    rig.expire()
    rig.expire(days=31)
    assert rig.series is None


def test_waiting_output_follows_a_corrected_address(tmp_path):
    wrong = Rig(tmp_path, forward=ONE)
    wrong.receive("ab")
    wrong.settle()
    wrong.worker.step()
    wrong.spool.ledger.close()
    right = Rig(tmp_path, forward=TWO)
    right.deliver(TWO)
    assert right.got(TWO) == ["ab"] and right.series.state == State.SENT


def test_denoising_waits_for_room_and_gives_up_on_a_series_that_keeps_crashing(rig, monkeypatch):
    def fail(error):
        def raise_it():
            raise error

        rig.while_denoising = raise_it
        for _ in range(MAX_CRASHES):
            assert rig.series.state == State.WAITING
            rig.worker.step()

    monkeypatch.setattr(loops, "FIRST_WAIT_S", 0)
    rig.receive("ab")
    rig.settle()
    fail(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
    assert rig.worker.delay("series") == os.strerror(errno.ENOSPC)
    fail(DenoiserDied("ended by signal 11"))
    assert (rig.series.state, rig.series.cause) == (State.FAILED, "ended by signal 11")
    rig.while_denoising = lambda: None
    rig.pipeline.retry("series")
    rig.finish()
    assert rig.got() == ["ab"]


EVENTS = {
    "settle": Rig.settle,
    "denoise": lambda rig: rig.worker.step(),
    "deliver": lambda rig: rig.deliver(ONE),
    "refuse": lambda rig: rig.deliver(TWO, "no"),
    "finish": Rig.finish,
    "expire": Rig.expire,
    "restart": Rig.restart,
}


@given(st.lists(st.tuples(st.text("abc", max_size=3), st.lists(st.sampled_from(list(EVENTS)))), max_size=5))
def test_no_order_of_events_loses_an_image_or_repeats_a_delivery(history):
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(folder)
        for images, events in history:
            rig.receive(images)
            for event in events:
                EVENTS[event](rig)
        rig.pipeline.retry("series")
        rig.finish()
        rig.expire()
        rig.check_nothing_lost_or_doubled()
        assert len(set(rig.delivered)) == len(rig.delivered)
        assert not list(Path(folder).rglob("*.dcm"))
        rig.spool.ledger.close()


class Disk:
    """Knows what was synced, which is all that a power cut is sure to leave. SQLite is trusted."""

    def __init__(self):
        self.synced, self._held = {}, []

    def sync(self, descriptor):
        path = Path(f"/proc/self/fd/{descriptor}").readlink()
        names = {child.name: self._inode(child) for child in path.iterdir()} if path.is_dir() else None
        self.synced[self._inode(path)] = path.read_bytes() if names is None else names

    def _inode(self, path):
        if not path.name.startswith("ledger"):
            self._held.append(os.open(path, os.O_RDONLY))  # so that its number is not used again
        return path.stat().st_ino, path.is_dir()

    def restore(self, inode, target):
        if inode[1]:
            target.mkdir()
            for name, child in self.synced.get(inode, {}).items():
                self.restore(child, target / name)
        else:
            target.write_bytes(self.synced.get(inode, b""))

    def close(self):
        for descriptor in self._held:
            os.close(descriptor)


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs Linux")
def test_after_a_kill_or_power_cut_at_any_step_a_restart_finishes_the_work(tmp_path, monkeypatch):
    disk, root, moments, rigs = Disk(), tmp_path / "spool", [], []

    def note_moment():
        for rig in rigs:
            killed, cut = (tmp_path / f"{kind}{len(moments)}" for kind in ("killed", "cut"))
            shutil.copytree(root, killed)
            disk.restore((root.stat().st_ino, True), cut)
            shutil.copy(root / "ledger.sqlite", cut)
            moments.extend((folder, set(rig.acknowledged), list(rig.delivered)) for folder in (killed, cut))

    def watched(step):
        return lambda *arguments: (note_moment(), step(*arguments))[1]

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", watched(disk.sync))
        patch.setattr(Ledger, "save", watched(Ledger.save))
        rigs.append(Rig(root))
        for images in ("ab", "c"):
            rigs[0].receive(images)
            rigs[0].finish()
        rigs[0].expire()
        note_moment()
    disk.close()
    assert len(moments) > 50
    for folder, acknowledged, delivered in moments:
        rig = Rig(folder)
        rig.acknowledged, rig.delivered = acknowledged, delivered
        rig.finish()
        rig.expire()
        rig.check_nothing_lost_or_doubled()
        assert not list(folder.rglob("*.dcm"))
        rig.spool.ledger.close()


def test_the_spool_is_private_and_has_one_node(tmp_path):
    tmp_path.chmod(0o777)
    first = Spool(tmp_path)
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o700
    with first.draft() as draft:
        draft.touch()
        with pytest.raises(PslError, match="another node"):
            Spool(tmp_path)
        assert draft.exists()


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "scratch").mkdir()
    tmp_path.chmod(0o755)
    with pytest.raises(UsageError, match="holds other files"):
        Spool(tmp_path)
    assert (
        list(tmp_path.iterdir()) == [tmp_path / "scratch"] and stat.S_IMODE(tmp_path.stat().st_mode) == 0o755
    )
