"""Settings and rules."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_psl.errors import UsageError
from monai_psl.node.config import load_config
from monai_psl.node.header import without_patient, without_quotations
from monai_psl.node.loops import Backoff
from monai_psl.node.peers import Peer
from monai_psl.node.rules import Rule, Traits, first_match

BASE = "spool: spool\nforward: PACS@127.0.0.1:104\n"


def config_of(tmp_path, text, encoding="utf-8", **options):
    (tmp_path / "node.yaml").write_text(text, encoding)
    return load_config(tmp_path / "node.yaml", **options)


def test_the_defaults_are_the_documented_ones(tmp_path):
    config = config_of(tmp_path, BASE)
    assert (config.port, config.ae_title, config.settle, config.late_window_s) == (11112, "DENOISE", 30, 300)
    assert (config.bind, config.http_port, config.keep_failed_days) == (None, None, 7)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_stay_text_and_paths_are_beside_the_file(tmp_path, encoding):
    text = BASE + "allow: [NO, 010]\nrules:\n- {description: Schädel*, kernel: 1e3, model: models/head}\n"
    config = config_of(tmp_path, text.replace("\n", "\r\n"), encoding)
    assert config.allow == ("NO", "010") and config.spool == tmp_path / "spool"
    (rule,) = config.rules
    assert (rule.description, rule.kernel) == (("Schädel*",), ("1e3",))
    assert rule.model == str(tmp_path / "models/head")


def test_options_override_the_file_and_rules_inherit_the_rest(tmp_path):
    text = BASE + "noise_hu: 9\nmodel: psl\nrules:\n- {kernel: B70*, strength: 0, forward: LAB@lab:1}\n- {}\n"
    sharp, rest = config_of(tmp_path, text, dose_gain=2.0, forward=["NEW@new:2"]).full_rules
    assert (sharp.model, sharp.level, sharp.forward) == ("psl", {"strength": 0}, (Peer("LAB", "lab", 1),))
    assert (rest.model, rest.level, rest.forward) == ("psl", {"dose_gain": 2}, (Peer("NEW", "new", 2),))


@pytest.mark.parametrize(
    "text, message",
    [
        ("forward: A@b:1", "give --spool"),
        ("spool: s", "give --forward"),
        ("spool: s\nforward: pacs:104", "is not AE@HOST:PORT"),
        ("spool: s\nforward: A@b:70000", "is not AE@HOST:PORT"),
        (BASE + "bind: 0.0.0.0", "--bind needs --allow"),
        (BASE + "allow: [MUCH_TOO_LONG_A_TITLE]", "is no AE title"),
        (BASE + "settle: nan", "settle: Input should be a finite number"),
        (BASE + "settle: 0", "settle: Input should be greater than 0"),
        (BASE + "spool: other", "spool is given twice"),
        (BASE + "rules:\n- {}\n- {kernal: B30}", "rules #2 kernal is not a setting"),
        (BASE + "rules:\n  kernel: B30", "rules: Input should be a list"),
        (BASE + "rules:\n- description: *thin", "in quotes"),
        (BASE + "rules:\n- description:", "is empty"),
        (BASE + "rules:\n- {dose_gain: 2, noise_hu: 9}", "only one of dose_gain and noise_hu"),
        (BASE + "rules:\n- {min_thickness_mm: 3, max_thickness_mm: 1}", "is above"),
        (BASE + "listen_tls: {key: k.pem}", "needs a certificate"),
        (BASE + "forward_tls: {authority: ca.pem}", "AE@tls://HOST:PORT"),
        ("- a list", "setting: value"),
    ],
)
def test_a_wrong_config_is_named(tmp_path, text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        config_of(tmp_path, text)


def test_the_manuals_config_files_load(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/node.md").read_text()
    rules, tls = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    config = config_of(tmp_path, rules)
    head = Traits("CT1", "Head 1.0 H30s", "H30s", "HEAD", 1.0)
    assert first_match(config.full_rules, [head]).level == {"noise_hu": 4}
    assert all(peer.tls for peer in config_of(tmp_path, tls, spool=tmp_path).destinations.values())


@pytest.mark.parametrize("address", ["A B@pacs.example:104", "A@B@tls://10.0.0.1:2762", "X@[::1]:1"])
def test_an_address_reads_back_as_it_was_written(address):
    assert str(Peer.parse(address)) == address


@pytest.mark.parametrize(
    "conditions, matches",
    [
        ({}, True),
        ({"sender": ["mr1", "ct?"], "body_part": "chest"}, True),
        ({"sender": "CT"}, False),
        ({"description": "*[low dose]*"}, True),
        ({"description": "*[lowdose]*"}, False),
        ({"kernel": "I30f"}, True),
        ({"kernel": "I30f\\3"}, True),
        ({"kernel": "I30f", "body_part": "HEAD"}, False),
        ({"min_thickness_mm": 0.6, "max_thickness_mm": 0.6}, True),
        ({"min_thickness_mm": 1}, False),
        ({"max_thickness_mm": 0.5}, False),
    ],
)
def test_a_rule_needs_all_of_its_conditions(conditions, matches):
    assert (
        Rule(**conditions).matches(Traits("CT1", "Lung [Low dose] 1", "I30f\\3", "CHEST", 0.60000002))
        is matches
    )


def test_the_first_rule_that_any_image_meets_takes_the_series():
    thin, rest = Rule(max_thickness_mm=3), Rule()
    assert first_match([thin, rest], [Traits("CT", thickness_mm=5), Traits("CT", thickness_mm=2.5)]) is thin
    assert first_match([thin, rest], [Traits("CT")]) is rest
    assert first_match([thin], [Traits("CT")]) is None


@given(st.text(), st.text())
def test_text_is_shown_printable_and_without_the_patient(before, after):
    identifiers = ("Müller", "J", "0047")
    shown = without_patient(f"{before}MÜLLER{after}x0047", identifiers)
    assert shown.isprintable() and "MÜLLER" not in shown and "0047" not in shown
    assert without_patient("Jaw, J", identifiers) == "Jaw, …"


@given(st.text(min_size=1) | st.binary(min_size=1))
def test_a_cause_is_shown_without_what_it_quotes(value):
    assert (
        without_quotations(f"DCMTK's file is damaged ({value!r}); copy it")
        == "DCMTK's file is damaged (…); copy it"
    )
    assert without_quotations("cut short: 'Quixo") == "cut short: …"


def test_waits_grow_to_a_minute():
    backoff, waits_s = Backoff(), []
    for _ in range(8):
        backoff.fail("down", started=100)
        waits_s.append(backoff.due - 100)
    assert waits_s == [1, 2, 4, 8, 16, 32, 60, 60]
