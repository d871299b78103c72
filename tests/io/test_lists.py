import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_psl.errors import UsageError
from monai_psl.io import find_scans, write_nifti
from monai_psl.io.lists import read_list
from tests.io.builders import all_files, body, process, series

NAMES = ["site a/Müller, 1.nii", "b/ct.nii.gz"]


@pytest.fixture
def cohort(tmp_path):
    for seed, name in enumerate([*NAMES, "unlisted.nii"]):
        write_nifti(body(seed=seed), tmp_path / "in" / name)
    return tmp_path / "in"


def find(folder, text, name="list.csv", encoding="utf-8", inputs=()):
    (folder / name).write_bytes(text.encode(encoding))
    return find_scans(inputs, list_file=folder / name)


def labels(found):
    return sorted(scan.label for scan in found.scans)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "site a/Müller, 1.nii\nb/ct.nii.gz",
        '# the cohort\r\n\r\n  "site a\\Müller, 1.nii" \r\n./b/ct.nii.gz\r\nb/ct.nii.gz\r\n',
        'id,image\r\n1,"site a/Müller, 1.nii"\r\n2,b/ct.nii.gz\r\n,\r\n',
        "sep=;\nOur cohort;;\n;;\nID; Image ;Note\n1;site a/Müller, 1.nii;1,5\n2; b/ct.nii.gz\n",
        'note\tIMAGE\r"two\nlines"\tsite a/Müller, 1.nii\rnote\tIMAGE\r\tb/ct.nii.gz\r',
        'image\n"site a/Müller, 1.nii"\nb/ct.nii.gz\n',
        'Title\n""\nimage\nsite a/Müller, 1.nii\nb/ct.nii.gz\n',
    ],
)
def test_lists_as_editors_and_spreadsheets_save_them_name_the_same_scans(cohort, text, encoding):
    found = find(cohort, text, encoding=encoding)
    assert labels(found) == sorted(NAMES) and not found.failed


@given(
    names=st.lists(
        st.from_regex(r"[a-zé胸Ив][a-zé胸Ив ,;'#=]{0,8}\.nii", fullmatch=True), min_size=1, max_size=4
    ),
    delimiter=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_table_gives_back_its_paths(tmp_path_factory, names, delimiter, encoding):
    path = tmp_path_factory.mktemp("table") / "list.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("id", "image"), *enumerate(names)])
    assert read_list(path).images == [path.parent / name for name in names]


def test_a_decathlon_list_gives_every_sections_images_and_no_label(cohort):
    content = {
        "labels": {"0": "background"},
        "authors": ["unlisted.nii"],
        "training": [{"image": [f"./{NAMES[0]}"], "label": "./unlisted.nii"}],
        "test": [NAMES[1]],
    }
    assert labels(find(cohort, json.dumps(content), "dataset.json")) == sorted(NAMES)


def test_a_label_is_left_out_of_a_listed_folder_even_if_it_looks_like_ct(cohort):
    write_nifti(body(), cohort / "b/target.nii")
    found = find(cohort, "image,label\nb,b/target.nii\n")
    assert labels(found) == ["b/ct.nii.gz"] and "label" in found.skipped[0].reason


def test_a_missing_entry_or_input_fails_by_name_and_the_rest_go_on(cohort):
    found = find(cohort, "id,image\n1,gone.nii\n2,\n3,b\n")
    assert labels(found) == ["b/ct.nii.gz"]
    assert [skip.path.name for skip in (*found.failed, *found.skipped)] == ["gone.nii", "list.csv, line 3"]
    found = find_scans([cohort / "b", cohort / "gone"])
    assert labels(found) == ["b/ct.nii.gz"] and found.failed[0].path == cohort / "gone"


def test_entries_outside_the_lists_folder_stay_inside_the_output_and_apart(cohort, tmp_path):
    write_nifti(body(seed=5), tmp_path / "b/ct.nii.gz")
    series(tmp_path / "far", body(1))
    found = find(cohort, f"b/ct.nii.gz\n../b/ct.nii.gz\n{tmp_path / 'far'}\n", "list.txt")
    for scan in found.scans:
        process(scan, tmp_path / "out", overwrite=True)
    names = [path.relative_to(tmp_path / "out").as_posix() for path in all_files(tmp_path / "out")]
    assert names == ["b/ct.nii.gz", "b/ct_2.nii.gz", "far/0001.dcm"]


def test_inputs_that_overlap_give_each_scan_once(cohort):
    found = find(cohort, "b\n", inputs=[cohort / "b/ct.nii.gz", cohort, cohort / "b"])
    assert labels(found) == sorted([*NAMES, "unlisted.nii"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,path\n1,b/ct.nii.gz\n", "no column called image"),
        ("image,Image\na,b\n", "several columns"),
        ('id,image\n1,"b/ct.nii.gz\n2,unlisted.nii\n', "quote that is not closed, in line 2"),
        ('note,image\n"open,b/ct.nii.gz\n2,unlisted.nii\n', "quote that is not closed, in line 2"),
        ('image,note\nb/ct.nii.gz,"open\nunlisted.nii,2\n', "quote that is not closed, in line 2"),
        ("image\n\n", "names no image"),
        ("", "names no image"),
        ('{"numTraining": 2}', "names no image"),
        ('{"training": [', "no valid JSON"),
        ("PK\3\4", "Save the sheet as CSV"),
        ("\0\1\2", "not text"),
    ],
)
def test_what_is_no_list_is_refused_with_the_cause(cohort, text, cause):
    with pytest.raises(UsageError, match=cause):
        find(cohort, text)
