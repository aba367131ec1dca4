import pytest
from openpyxl import Workbook

from misd import MisdWarning
from misd.inputs.class_list import parse_class_names, words_by_class

pytestmark = pytest.mark.filterwarnings("error::misd.errors.MisdWarning")


def parsed(folder, text, name="classes.txt"):
    (folder / name).write_bytes(text.encode())
    return parse_class_names(str(folder / name))


@pytest.mark.parametrize(
    "text",
    [
        "class\ncat\ndog",
        "id,name\n0,cat\n1,dog",
        '"Class name";"Index";note\r\n"dog";2;x\r\n"cat";1;\r\n;;\r\n',
        ",name\n0,cat\n1,dog",
        "label,name\n0,cat\n1,dog",
        "0 cat\n1 dog",
        "1. cat\n2. dog",
        "3\tcat\n17\tdog",
        '["cat", "dog"]',
        "['cat',\n\t'dog']",
        '{"1": "dog", "0": "cat"}',
        '{"cat": 0, "dog": 1}',
        '{"id2label": {"0": "cat", "1": "dog"}}',
        "- cat\n- dog",
        "cat;\ndog;",
        '"cat",\n"dog",',
        "cat; dog\n",
        "# pets\ncat  # purrs\n#fish\ndog",
    ],
)
def test_a_list_as_people_write_it(tmp_path, text):
    assert parsed(tmp_path, text) == ["cat", "dog"]


@pytest.mark.parametrize(
    "names",
    [
        ["C#", "C++"],
        ["1 euro", "2 euro"],
        ["tench, Tinca tinca", "ray"],
        ["#1", "#2"],
        ["no", "yes"],
    ],
)
def test_odd_names_stay_whole(tmp_path, names):
    assert parsed(tmp_path, "\n".join(names)) == names
    assert len(words_by_class(names, names)) == 2


def test_a_workbook_yaml_and_typed_json(tmp_path):
    book = Workbook()
    for row in (["id", "name"], [0, "no"], [1, "yes"]):
        book.active.append(row)
    book.save(tmp_path / "c.xlsx")
    assert parse_class_names(str(tmp_path / "c.xlsx")) == ["no", "yes"]
    assert parsed(tmp_path, "nc: 2\nnames: [no, yes]", "data.yaml") == ["no", "yes"]
    assert parse_class_names('["no", "yes"]') == parse_class_names('"no","yes"') == ["no", "yes"]


@pytest.mark.parametrize(
    "text",
    [
        "n01440764 tench\nn01443537 gold fish",
        "label,words\nn01440764,tench\nn01443537,gold fish",
        '{"0": ["n01440764", "tench"], "1": ["n01443537", "gold_fish"]}',
    ],
)
def test_codes_are_pointed_out_until_they_have_words(tmp_path, text):
    labels = ["n01440764", "n01443537"]
    with pytest.warns(MisdWarning, match="'n01440764', may mean nothing.*--classes"):
        words_by_class(labels, None)
    assert [*words_by_class(labels, parsed(tmp_path, text)).values()] == ["tench", "gold fish"]


def test_digits_are_no_codes():
    assert words_by_class(list("0123456789"), None)["7"] == "7"
