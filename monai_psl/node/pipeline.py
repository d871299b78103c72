"""What becomes of each series: arriving, waiting, sending, and then sent, skipped or failed.

Two orders make a kill harmless. A series is in the ledger before its image is in the spool, so no
acknowledged image is overlooked. An output is in the spool, and then in the ledger, before any of it is
sent, and is never made twice from the same images, so it has one set of UIDs.
"""

import logging
import threading
import time
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from pathlib import Path

from monai_psl.console import counted
from monai_psl.node.config import Config
from monai_psl.node.header import Header, key_of
from monai_psl.node.ledger import Contents, Series, State
from monai_psl.node.rules import Rule, first_match
from monai_psl.node.spool import Spool

DAY_S = 86400
REMEMBER_DAYS = 30

MADE_AGAIN = "Images came late, so the whole series is made again."
SHORTER_ONE = "A shorter one may have been delivered before."
MADE_APART = (
    "Images came late, after the rest had left the spool, so they make a series of their own. "
    "Send the whole series again to get it in one piece."
)
SENT_TWICE = "It was received again, and is not delivered twice."
INTERRUPTED = "Its transfer may have been cut off, so it waits longer for the rest."

_MAX_TRAITS = 64
_EXPIRE_AT_ONCE = 10

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """A series to denoise, as it was when the work began."""

    series: Series
    rule: Rule
    images: dict[str, Path]


class Pipeline:
    """Every change to a series goes through here. Any thread may call it."""

    def __init__(self, config: Config, spool: Spool) -> None:
        self._config, self._spool, self._ledger = config, spool, spool.ledger
        self._lock = threading.Lock()
        self._quiet_until: dict[str, float] = {}
        self._started = time.monotonic()
        self.on_work: Callable[[], None] = lambda: None
        for series in self._ledger.oldest(State.ARRIVING):
            self._wait_for_more(series)
        for state in (State.WAITING, State.SENDING):  # the rules may have changed
            for series in self._ledger.oldest(state):
                self._decide(series)

    def receive(self, header: Header, synced_draft: Path) -> None:
        """Take an image. It is safe on the disk when this returns."""
        with self._lock:
            known = self._ledger.get(header.series)
            series = known.model_copy(deep=True) if known else _new_series(header, header.series)
            if header.traits not in series.traits and len(series.traits) < _MAX_TRAITS:
                series.traits.append(header.traits)
            elif series.state == State.WAITING and self._spool.holds_copy(
                series.key, header.image, synced_draft
            ):
                return  # work that has begun on it stays good
            if known is None or known.state != State.ARRIVING:
                series.revision += 1
                self._enter(series, State.ARRIVING)
                log.info("%s is arriving", series)
            series.has_files = series.interrupted = True
            if series != known:
                self._ledger.save(series)
            try:
                self._spool.keep_image(series.key, header.image, synced_draft)
            finally:
                self._quiet_until[series.key] = time.monotonic() + self._config.settle

    def ignore(self, header: Header, reason: str) -> None:
        """Note an image that is never denoised, apart from any slices that share its series."""
        series = _new_series(header, key_of(header.series, reason))
        with self._lock:
            if self._ledger.get(series.key) is None:
                self._conclude(series, State.SKIPPED, reason)

    def end_association(self, image_counts: Mapping[str, int], *, well: bool) -> None:
        """A sender that was cut off or refused will be back with the rest, so its series wait longer."""
        with self._lock:
            for series in map(self._ledger.get, image_counts):
                if series is None or series.state != State.ARRIVING:
                    continue
                if not well:
                    series.interrupted = True
                    self._wait_for_more(series)
                elif image_counts[series.key] > 1:  # with one image to an association, a release says nothing
                    series.interrupted = False
                    self._ledger.save(series)

    def settle(self, ahead_s: float = 0, in_transit: Container[str] = ()) -> None:
        """Move on the series that have been quiet for long enough, or will have been in `ahead_s`."""
        with self._lock:
            now = time.monotonic() + ahead_s
            for key in [
                key for key, until in self._quiet_until.items() if until <= now and key not in in_transit
            ]:
                if series := self._ledger.get(key):
                    self._decide(series)
                del self._quiet_until[key]

    def next_job(self, is_due: Callable[[str], bool]) -> Job | None:
        with self._lock:
            for series in self._ledger.oldest(State.WAITING):
                if is_due(series.key) and (rule := self._rule(series)):
                    return Job(series, rule, self._wanted_images(series))
        return None

    def finish_job(
        self, job: Job, synced_draft: Path, *, treatment: str, warnings: list[str], seconds: float
    ) -> None:
        """Make a job's output the one to deliver, unless images have come since the job began."""
        with self._lock:
            if not (series := self._unchanged_series(job)):
                return
            contents, earlier_revision = self._ledger.contents(series.key), series.output_revision
            self._spool.keep_output(series.key, series.revision, synced_draft)
            if contents.made != job.images.keys():
                series.delivered = {}
            series.output_revision = series.revision
            series.output_count = len(self._spool.output(series.key, series.revision))
            series.destinations = list(dict.fromkeys(map(str, job.rule.forward)))
            series.treatment, series.warnings, series.denoising_s = treatment, warnings, seconds
            series.refused = {}
            images = counted(len(job.images), "image")
            log.info("%s is denoised: %s in %.1f s, %s", series, images, seconds, treatment)
            for warning in warnings:
                log.warning("%s: %s", series, warning)
            self._advance_delivery(series, contents._replace(made=frozenset(job.images)))
            if earlier_revision not in (None, series.revision):
                self._spool.discard_output(series.key, earlier_revision)

    def fail_job(self, job: Job, cause: str) -> None:
        with self._lock:
            if series := self._unchanged_series(job):
                self._conclude(series, State.FAILED, cause)

    def next_delivery(self, destination: str, is_due: Callable[[str], bool]) -> Series | None:
        with self._lock:
            return next((each for each in self._ledger.bound_for(destination) if is_due(each.key)), None)

    def finish_delivery(self, sent: Series, destination: str, refusal: str = "") -> None:
        with self._lock:
            series = self._ledger.get(sent.key)
            if series is None or series.output_revision != sent.output_revision:
                return
            if refusal:
                series.refused[destination] = refusal
            else:
                series.delivered[destination] = time.time()
                log.info("%s is delivered to %s", series, destination)
            if series.state == State.SENDING:
                self._advance_delivery(series)
            else:
                self._ledger.save(series)

    def retry(self, key: str) -> None:
        """Give a failed series another try. Output that was made is sent as it is."""
        with self._lock:
            series = self._ledger.get(key)
            if series and series.may_be_retried:
                log.info("%s is tried again", series)
                series.revision += 1
                self._decide(series)

    def expire(self, ahead_s: float = 0) -> None:
        """Remove the files of series whose time is up within `ahead_s`, and in the end their records."""
        if time.monotonic() + ahead_s - self._started < self._config.late_window_s:
            return  # late images could not come while the node was down
        with self._lock:
            for series in self._ledger.expired(time.time() + ahead_s, _EXPIRE_AT_ONCE):
                if series.has_files:
                    self._remove_files(series)
                else:
                    self._ledger.forget(series.key)

    def counts(self) -> dict[State, int]:
        with self._lock:
            return self._ledger.counts()

    def newest(self, state: State, count: int) -> list[Series]:
        with self._lock:
            found = list(self._ledger.newest(state, count))
        if state == State.ARRIVING:
            for series in found:
                series.image_count = len(self._spool.images(series.key))
                if self._quiet_until.get(series.key, 0) > time.monotonic() + self._config.settle:
                    series.notes.append(INTERRUPTED)
        return found

    def _wait_for_more(self, series: Series) -> None:
        longer_s = self._config.late_window_s if series.interrupted else 0
        self._quiet_until[series.key] = time.monotonic() + max(self._config.settle, longer_s)
        if series.interrupted:
            log.warning("%s: %s", series, INTERRUPTED)

    def _rule(self, series: Series) -> Rule | None:
        rule = first_match(self._config.full_rules, series.traits)
        return None if rule is None or rule.skip else rule

    def _wanted_images(self, series: Series) -> dict[str, Path]:
        """The whole series if it is all here; otherwise the images that no destination has had."""
        images, cleared = self._spool.images(series.key), self._ledger.contents(series.key).cleared
        is_whole = cleared <= images.keys()
        return {key: path for key, path in images.items() if is_whole or key not in cleared}

    def _decide(self, series: Series) -> None:
        """Send a complete series on its way. Doing so twice changes nothing."""
        wanted, rule = self._wanted_images(series), self._rule(series)
        made, cleared = self._ledger.contents(series.key)
        series.refused = {}
        if rule and not self._config.destinations.keys() >= set(series.outstanding):
            series.destinations = list(dict.fromkeys(map(str, rule.forward)))  # an address was corrected
        output_count = len(self._spool.output(series.key, series.output_revision))
        lacks_output = bool(series.outstanding) and output_count != series.output_count
        if rule and wanted and (wanted.keys() != made or lacks_output):
            if made and wanted.keys() != made:
                series.notes = []
                self._note(series, f"{MADE_AGAIN} {SHORTER_ONE}" if cleared <= wanted.keys() else MADE_APART)
            series.image_count, series.settled_at = len(wanted), time.time()
            self._enter(series, State.WAITING)
            self._ledger.save(series)
            self.on_work()
        elif lacks_output:
            self._conclude(series, State.FAILED, "its output has left the spool; send the whole series again")
        elif made:
            if series.state == State.ARRIVING and series.delivered:
                self._note(series, SENT_TWICE)
            gone = set(series.outstanding) - self._config.destinations.keys()
            series.refused = dict.fromkeys(gone, "it is no longer a destination")
            self._advance_delivery(series)
        else:
            series.image_count = len(wanted)
            self._conclude(series, State.SKIPPED, self._reason_to_skip(series) if wanted else "no image came")

    def _reason_to_skip(self, series: Series) -> str:
        rule = first_match(self._config.full_rules, series.traits)
        return f"by the rule “{rule.name}”" if rule else "no rule matches it"

    def _unchanged_series(self, job: Job) -> Series | None:
        series = self._ledger.get(job.series.key)
        if series is None or series.revision == job.series.revision:
            return series
        if self._wanted_images(series).keys() != job.images.keys():
            self._note(series, MADE_AGAIN)
            self._ledger.save(series)
        return None

    def _advance_delivery(self, series: Series, contents: Contents | None = None) -> None:
        if series.outstanding:
            self._enter(series, State.SENDING)
            self._ledger.save(series, contents)
            self.on_work()
        elif series.refused:
            causes = "; ".join(f"{destination}: {why}" for destination, why in series.refused.items())
            self._conclude(series, State.FAILED, causes, contents)
        else:
            self._conclude(series, State.SENT, "", contents)
            self._spool.discard_output(series.key)

    def _conclude(self, series: Series, state: State, cause: str, contents: Contents | None = None) -> None:
        self._enter(series, state)
        kept_s = (
            self._config.keep_failed_days * DAY_S if state == State.FAILED else self._config.late_window_s
        )
        series.cause = cause
        series.expires = time.time() + (kept_s if series.has_files else REMEMBER_DAYS * DAY_S)
        self._ledger.save(series, contents)
        if state == State.FAILED:
            log.error("%s failed: %s", series, cause)
        elif state == State.SKIPPED:
            log.info("%s is skipped: %s", series, cause)

    def _remove_files(self, series: Series) -> None:
        made, cleared = self._ledger.contents(series.key)
        if series.delivered:  # first, or a kill could have a part that is resent taken for a new series
            self._ledger.save(series, Contents(made, cleared | made))
        self._spool.discard_output(series.key)
        self._spool.discard_images(series.key)
        series.has_files, series.traits, series.expires = False, [], time.time() + REMEMBER_DAYS * DAY_S
        self._ledger.save(series)
        log.log(
            logging.WARNING if series.state == State.FAILED else logging.INFO, "%s left the spool", series
        )

    @staticmethod
    def _enter(series: Series, state: State) -> None:
        if series.state != state:
            series.state, series.since = state, time.time()
        series.cause, series.expires = "", None

    @staticmethod
    def _note(series: Series, note: str) -> None:
        log.warning("%s: %s", series, note)
        if not any(note in earlier for earlier in series.notes):
            series.notes.append(note)


def _new_series(header: Header, key: str) -> Series:
    now, traits = time.time(), header.traits
    return Series(
        key=key,
        since=now,
        received_at=now,
        sender=traits.sender,
        number=header.series_number,
        description=header.shown_description,
    )
