"""The page in a real browser, as a person uses it."""

import csv
import io
import os
import re
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from misd.detector.review.page import Card, Example, write_page
from misd.inputs.sources import read_source
from misd.storage.files import inert

CLASSES = ["cat", "dog", "SeaLake", "Crème brûlée", "3d printer", "bobcat", "猫"]
CLASSES += [f"species {n}" for n in range(2000)]
DOUBLE_TAP_MS = 500
HOSTILE = [
    "</script><script>window.ran = 1</script>",
    '<img src="x" onerror="window.ran = 1">',
    "<!--<script>",
    'a, "b"; c',
    "two\nlines\r\u2028",
    "__proto__",
    "constructor",
    "=1+1",
    "-2",
    "@x",
    "\u202eשם 😀",
    "{{ 7 * 7 }} &amp;",
    "long" * 100,
]


@pytest.fixture
def photo(tmp_path):
    Image.new("RGB", (90, 60), "teal").save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


@pytest.fixture
def cards(photo):
    near = [Example(str(photo), "dog"), Example("/gone/tom.png", "bobcat")]
    read = photo.read_bytes
    return [
        Card("/0", "cat", 0.41, ["cat", "dog"], "low confidence", nearest=near, read=read),
        Card("/1", "dog", 0.52, ["dog", "cat"], "low confidence", zero_shot="猫", read=read),
        Card("/2", reason="unreadable", error="the file is empty"),
        Card("/3", "cat", 0.99999, ["cat"], "random audit", audit=True, read=read),
        Card("/4", "dog", 0.9, ["dog"], "suspect label", label="cat", read=read),
        Card("/f.npz#5", reason="spread over the stream", audit=True),
    ]


@pytest.fixture
def opened(browser, tmp_path):
    """Opens pages in one browser profile. None may fail, break its policy or ask for anything."""
    contexts, faults = [], []

    def open_(
        cards, classes=CLASSES, name="page.html", title="Review", before="", words=None, **device
    ):
        with (tmp_path / name).open("w", encoding="utf-8") as file:
            write_page(file, cards, classes, title, title, words=words, holds_all_flagged=True)
        if not contexts:
            contexts.append(browser.new_context(**device))
        page, address = contexts[0].new_page(), (tmp_path / name).as_uri()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url == address or faults.append(request.url))
        page.add_init_script(before)
        page.goto(address)
        return page

    yield open_
    contexts[0].close()
    assert faults == []


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def enter(page, text, key="Enter"):
    page.keyboard.type(text)
    page.keyboard.press(key)


def text(page, selector):
    return page.locator(selector).text_content()


def listed(page):
    return page.locator("#options li > span").all_text_contents()


def saved_bytes(page, save=None):
    with page.expect_download() as download:
        save() if save else press(page, "Control+s")
    assert download.value.suggested_filename in text(page, "#saved")
    return Path(download.value.path()).read_bytes()


def saved(page, save=None):
    content = io.StringIO(saved_bytes(page, save).decode("utf-8-sig"), newline="")
    rows = csv.DictReader(content, strict=True)
    return [(row["path"], row["label"]) for row in rows if row["label"]]


def test_a_card_shows_its_evidence(opened, cards):
    page = opened(cards)
    shown = [text(page, f"#{name}") for name in ("path", "prediction", "confidence", "reason")]
    assert shown == ["/0", "cat", "41.0%", "low confidence"]
    assert listed(page)[:3] == ["cat", "dog", "bobcat"]
    assert page.locator("#picture img").evaluate("image => image.naturalWidth") == 90
    found, gone = page.locator("#examples figure").all()
    assert (found.locator("img").count(), gone.locator("img").count()) == (1, 0)
    assert gone.locator("figcaption > *").all_text_contents() == ["bobcat", "tom.png"]
    press(page, "ArrowRight")
    assert text(page, "#option-2") == "3猫zero-shot"
    press(page, "ArrowRight", "-", "1", "Enter")
    assert (text(page, "#path"), text(page, "#confidence")) == ("/3", "99.9%")
    assert text(page, "#progress") == "0 of 5 answered, 2 skipped"
    press(page, "ArrowLeft")
    expect(page.locator("#error")).to_contain_text("the file is empty")


def test_the_keyboard_alone_labels_and_saves(opened, cards):
    page = opened(cards)
    press(page, "Control+s")
    assert "Nothing to save" in text(page, "#status")
    press(page, "Enter", "2", "-", "=", "Enter")  # the last card suggests nothing to confirm
    assert text(page, "#audit-progress") == "Audit: 1 of 2 answered"
    enter(page, "CREME")
    expect(page.locator("#finished")).to_contain_text("All answered")
    press(page, "Enter", "1", "-")
    assert saved_bytes(page).decode() == (
        "\ufeffpath,label,audit\r\n/0,cat,false\r\n/1,cat,false\r\n/3,(none),true\r\n"
        "/4,cat,false\r\n/f.npz#5,Crème brûlée,true\r\n"
    )
    expect(page.locator("#saved")).to_contain_text(re.compile(r"fit SOURCES corrections\S+ --out"))


def test_typing_finds_any_class(opened, cards):
    page = opened(cards)
    enter(page, "species 1999")  # its digits pick no candidate
    enter(page, " 3d")
    page.keyboard.type("cat")
    assert listed(page) == ["cat", "bobcat"]
    press(page, "ArrowDown", "Enter")
    enter(page, "x-1=", "Escape")
    enter(page, "lake sea")
    page.click("#search")
    enter(page, "1234")
    labels = [label for _, label in saved(page)]
    assert labels == ["species 1999", "3d printer", "bobcat", "SeaLake", "species 1234"]


def test_a_new_class_is_made_only_on_purpose(opened, cards):
    page = opened(cards)
    enter(page, "bocbat")
    assert listed(page) == ["bobcat", "New class: bocbat"]
    assert text(page, "#progress") == "0 of 5 answered"
    press(page, "Escape")
    enter(page, "Snow  fox ", "Shift+Enter")
    enter(page, "snowFOX", "Shift+Enter")
    enter(page, "sea_lake", "Shift+Enter")
    enter(page, "bob", "Shift+Enter")
    assert [label for _, label in saved(page)] == ["Snow fox", "Snow fox", "SeaLake", "bob"]
    press(page, "Control+z")
    page.keyboard.type("bob")
    assert listed(page) == ["bobcat", "New class: bob"]


def test_where_classes_are_numbers_a_digit_means_its_class(opened):
    cards = [Card(f"/{n}", "8", 0.5, ["8", "3", "5"]) for n in range(3)]
    page = opened(cards, [str(n) for n in range(12)])
    press(page, "3")
    enter(page, "1")
    enter(page, "11")
    assert [label for _, label in saved(page)] == ["3", "1", "11"]


def test_composing_or_holding_a_key_answers_nothing_more(opened, cards):
    page = opened(cards)
    method = page.context.new_cdp_session(page)
    method.send("Input.imeSetComposition", {"text": "猫", "selectionStart": 1, "selectionEnd": 1})
    method.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter"})
    method.send("Input.insertText", {"text": "猫"})
    assert text(page, "#progress") == "0 of 5 answered"
    for _ in range(3):
        page.keyboard.down("Enter")
    assert saved(page) == [("/0", "猫")]


def test_undo_and_skip(opened, cards):
    page = opened(cards)
    press(page, "Enter", "ArrowLeft", "2")
    assert saved(page) == [("/0", "dog")]
    press(page, "Control+z")
    expect(page.locator("#answer")).to_have_text("Your answer: cat")
    expect(page.locator("#saved")).to_have_class("notice stale")
    press(page, "Control+z", "Control+z")
    assert text(page, "#status") == "Nothing to undo."
    press(page, "Enter", "Enter", "ArrowRight", "Enter", "-")
    assert "1 audit image still to answer" in text(page, "#finished")
    assert text(page, "#audit-progress") == "Audit: 1 of 2 answered, 1 skipped"
    page.click("#revisit")
    press(page, "Enter")
    assert text(page, "#audit-progress") == "Audit: 2 of 2 answered"


def test_a_phone_needs_no_keys(opened, cards):
    page = opened(cards, viewport={"width": 360, "height": 700}, is_mobile=True, has_touch=True)
    for target in ("#confirm", "#option-1", "#skip", "#keep", "#none", "#undo"):
        page.tap(target)
        page.wait_for_timeout(DOUBLE_TAP_MS)
        assert page.evaluate("document.activeElement.id") != "search"
    page.tap("#search")
    page.keyboard.insert_text("fox")
    page.tap("#options .new")
    page.tap('.tile[data-index="0"]')
    expect(page.locator("#picture")).to_be_in_viewport(ratio=1)
    page.tap("#clear")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    rows = saved(page, lambda: page.tap("#save"))
    assert rows == [("/1", "cat"), ("/4", "cat"), ("/f.npz#5", "fox")]


def test_the_mouse_and_the_keyboard_mix(opened, cards):
    page = opened(cards)
    page.click("#none")
    press(page, "Enter")  # confirms, and does not press that button again
    page.click('.tile[data-index="4"]')
    page.focus("#keep")
    press(page, "Enter")
    assert saved(page) == [("/0", "(none)"), ("/1", "dog"), ("/4", "cat")]


def test_filters_narrow_the_work_and_not_the_file(opened, cards):
    page = opened(cards)

    def tiles():
        return page.locator(".tile").evaluate_all("tiles => tiles.map(t => +t.dataset.index)")

    press(page, "Enter")
    page.get_by_label("Class", exact=True).select_option("cat")
    assert (tiles(), text(page, "#path")) == ([0, 3, 4], "/3")
    page.get_by_label("Reason").select_option("unreadable")
    expect(page.locator("#finished")).to_contain_text("No images")
    page.get_by_label("Class", exact=True).select_option("")
    page.get_by_label("Reason").select_option("random audit")
    assert tiles() == [3, 5]
    press(page, "Enter", "-")
    assert "The filters hide 2 unanswered images" in text(page, "#finished")
    assert saved(page) == [("/0", "cat"), ("/3", "cat"), ("/f.npz#5", "(none)")]
    press(page, *["Control+z"] * 3)
    assert (len(tiles()), text(page, "#path")) == (6, "/0")


def test_work_survives_a_reload_and_stays_with_its_page(opened, cards):
    page = opened(cards)
    page.select_option("#reason-filter", "low confidence")
    enter(page, "fox", "Shift+Enter")
    page.reload()
    assert (text(page, "#position"), listed(page).count("fox")) == ("2 of 2", 1)
    assert text(opened(cards[:2], name="other.html"), "#progress") == "0 of 2 answered"
    press(opened(cards), "Enter")  # the same page in a second tab
    expect(page.locator("#progress")).to_have_text("2 of 5 answered")
    assert saved(page) == [("/0", "fox"), ("/1", "dog")]
    page.reload()
    press(page, "Control+z")
    assert saved(page) == [("/0", "fox")]


@pytest.mark.parametrize(
    "fault",
    [
        "Object.defineProperty(window, 'localStorage', {get() { throw new Error('off'); }})",
        "Storage.prototype.setItem = () => { throw new DOMException('', 'QuotaExceededError'); }",
    ],
    ids=["off", "full"],
)
def test_without_storage_it_warns_and_works(opened, cards, fault):
    page, asked = opened(cards, before=fault), []
    page.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.accept()))
    expect(page.locator("#storage-warning")).to_be_visible()
    page.click("#confirm")
    assert saved(page) == [("/0", "cat")]
    page.reload()
    assert asked == []
    page.click("#confirm")
    page.reload()
    assert asked == ["beforeunload"]


def test_names_stay_text(opened):
    names = [*HOSTILE, os.fsdecode(b"caf\xe9")]
    cards = [Card(n, n, 0.5, [n], n, label=n, nearest=[Example(n, n)]) for n in names]
    page = opened(cards, names, title=names[0] + names[-1], viewport={"width": 360, "height": 700})
    assert text(page, "h1") == names[0] + "caf\\udce9"
    written = [*HOSTILE, "caf\\udce9"]
    for name in written:
        shown = page.locator("#path, #prediction, #label, #reason").all_text_contents()
        assert shown == [name] * 4
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        press(page, "Enter")
    assert saved(page) == [(inert(name), inert(name)) for name in written]
    page.select_option("#class-filter", "__proto__")
    assert page.locator(".tile").count() == 1
    assert page.evaluate("[window.ran, document.images.length]") == [None, 0]


def test_the_saved_file_is_a_label_table_wherever_it_lies(opened, photo, tmp_path):
    labels = ["=1+1", 'é, "b"; c', "(none)"]
    paths = [str(photo), str(photo), f"{photo.with_name('f.npz')}#train#5"]
    pairs = list(zip(paths, labels, strict=True))
    page = opened([Card(path, label, audit=label == "(none)") for path, label in pairs])
    press(page, "Enter", "Enter", "Enter")
    (table := tmp_path / "Downloads/corrections (1).csv").parent.mkdir()
    table.write_bytes(saved_bytes(page))
    items = read_source(table).rows
    assert [(item.path, item.label) for item in items] == pairs
    assert [item.audit for item in items] == [False, False, True]


def test_many_cards_make_few_elements(opened):
    page = opened([Card(f"/{n}", CLASSES[n % 9], 0.5) for n in range(5000)])
    assert page.locator("*").count() < 600
    page.click("#later")
    page.click('.tile[data-index="95"]')
    press(page, "Enter")
    assert (text(page, "#range"), text(page, "#path")) == ("97–144 of 5,000", "/96")


def test_a_page_without_cards_says_so(opened):
    expect(opened([], []).locator("#finished")).to_contain_text("No images")


def audited(count=6):
    reasons = ["low confidence", "random audit"]
    return [Card(f"/{n}", "cat", 0.5, reason=reasons[n % 2], audit=True) for n in range(count)]


def random_sample(page):
    rows = csv.DictReader(io.StringIO(saved_bytes(page).decode("utf-8-sig")))
    return {row["path"]: row["label"] for row in rows if row["audit"] == "true"}


def test_a_skipped_audit_image_stays_in_the_random_sample_without_a_label(opened):
    page = opened(audited(5))
    press(page, "Enter", "ArrowRight", "Enter", "ArrowRight")
    assert random_sample(page) == {"/0": "cat", "/1": "", "/2": "cat", "/3": ""}
    assert "2 audit images still to answer. Until then, each counts as an error" in text(
        page, "#saved"
    )
    press(page, "Enter")
    page.click("#revisit")
    press(page, "Enter", "Enter")
    assert random_sample(page) == {f"/{n}": "cat" for n in range(5)}


def test_the_random_sample_ends_with_the_first_image_that_a_filter_hides(opened):
    page = opened(audited())
    page.select_option("#reason-filter", "low confidence")
    press(page, "Enter", "Enter", "Enter")
    assert random_sample(page) == {"/0": "cat", "/1": ""}
    assert len(saved(page)) == 3


def test_stopping_early_keeps_the_sample_and_warns_of_nothing(opened):
    page = opened(audited())
    press(page, "Enter", "Enter", "Enter")
    assert random_sample(page) == {"/0": "cat", "/1": "cat", "/2": "cat"}
    assert "audit" not in text(page, "#saved")


def test_answers_that_the_audit_reuses_are_saved_up_to_where_one_stops(opened):
    drawn = [[("/old0", "dog"), ("/flagged", None)], [("/old1", "dog")]]
    cards = [Card(f"/{n}", "cat", audit=True, drawn_before=drawn[n]) for n in range(2)]
    page = opened([Card("/flagged", "bobcat"), *cards])
    press(page, "Enter", "Enter")
    assert random_sample(page) == {"/old0": "dog", "/flagged": "bobcat", "/0": "cat"}
    assert len(saved(page)) == 3


def test_the_page_says_when_no_flagged_image_is_left(opened):
    page = opened([Card(f"/{n}", "cat", flagged=n < 2) for n in range(4)])
    press(page, "ArrowRight", "Enter")
    expect(page.locator("#batch-done")).to_be_hidden()
    press(page, "ArrowLeft", "ArrowLeft", "Enter")
    expect(page.locator("#batch-done")).to_be_visible()


def test_progress_counts_the_flagged_images_and_the_audit_among_them(opened):
    page = opened([Card(f"/{n}", "cat", audit=n % 2 == 1, flagged=n in (0, 2)) for n in range(8)])

    def progress():
        return text(page, "#progress"), text(page, "#audit-progress")

    assert progress() == ("Flagged: 0 of 2 answered", "Audit: 0 of 1 answered")
    expect(page.locator("#audit-note")).to_be_visible()
    press(page, "Enter", "Enter", "Enter")
    assert progress() == ("Flagged: 2 of 2 answered", "Audit: 1 of 1 answered")
    expect(page.locator("#audit-note")).to_be_hidden()
    press(page, "ArrowRight")
    assert text(page, "#audit-progress") == "Audit: 1 of 2 answered, 1 skipped"
    expect(page.locator("#audit-note")).to_be_visible()


def test_each_save_has_its_own_name(opened, cards):
    page, names = opened(cards), set()
    for _ in range(3):
        press(page, "Enter")
        saved(page)
        names.add(text(page, "#saved code"))
    assert len(names) == 3


def test_unsaved_answers_outlive_a_new_version_of_the_page(opened, cards):
    press(opened(cards), "-", "Enter")
    page = opened(cards[1:])
    assert saved(page) == [("/1", "dog")]
    with page.expect_download() as download:
        page.click("#save-earlier")
    assert b"/0,(none),false" in Path(download.value.path()).read_bytes()


def test_answers_that_were_saved_do_not_haunt_the_next_round(opened, cards):
    page = opened(cards)
    press(page, "Enter")
    saved(page)
    press(page, "Enter")
    page = opened(cards[1:])
    assert saved(page) == [("/1", "dog")]
    expect(page.locator("#earlier-answers")).to_be_hidden()


def test_unsaved_answers_bring_back_no_class_that_has_gone(opened):
    cards = [Card(f"/{n}") for n in range(5)]
    page = opened(cards, ["cat", "dog", "c1"], words={"c1": "ant"})
    press(page, "1", "2", "3", "-")
    enter(page, "fox", "Shift+Enter")
    page = opened(cards, ["cat", "wolf", "c1"], words={"c1": "bee"})
    assert listed(page) == ["cat", "wolf", "bee (c1)"]
    assert (saved(page), text(page, "#earlier-count")) == ([("/0", "cat")], "4 unsaved answers")
    page.click("#discard-earlier")
    page.reload()
    expect(page.locator("#earlier-answers")).to_be_hidden()


def test_a_class_that_is_a_code_is_shown_and_found_by_its_words(opened):
    words = {"n01": "forest", "n02": "great white shark", "SeaLake": "sea lake"}
    page = opened([Card(f"/{n}", "n02", 0.5) for n in range(4)], [*words], words=words)
    assert listed(page) == ["great white shark (n02)", "forest (n01)", "SeaLake"]
    assert (
        text(page, "#prediction")
        == text(page, ".tile:first-child bdi")
        == "great white shark (n02)"
    )
    page.keyboard.type("froest")
    assert listed(page)[0] == "forest (n01)"
    press(page, "Escape")
    enter(page, "Forest", "Shift+Enter")
    enter(page, "shark wh")
    enter(page, "n01")
    assert [label for _, label in saved(page)] == ["n01", "n02", "n01"]


def test_a_reload_still_says_that_the_saved_file_is_behind(opened, cards):
    page = opened(cards)
    press(page, "Enter")
    saved(page)
    press(page, "Enter")
    page.reload()
    expect(page.locator("#saved")).to_have_class("notice stale")


def test_a_run_of_enter_stops_after_the_last_suspect(opened):
    suspect = Card("/0", "dog", reason="suspect label", label="cat")
    page = opened([suspect, Card("/1", "cat", reason="label in use", label="cat")])
    press(page, *["Enter"] * 4)
    assert text(page, "#finished-heading") == "That was the last suspect"
    assert saved(page) == [("/0", "dog")]


def test_a_reload_keeps_the_pause_after_the_last_suspect(opened):
    suspect = Card("/0", "dog", reason="suspect label", label="cat")
    page = opened([suspect, Card("/1", "cat", reason="label in use", label="cat")])
    press(page, "Enter")
    page.reload()
    assert text(page, "#finished-text") == "The other labels look right. "
    page.click("#go-on")
    assert text(page, "#path") == "/1"


def test_enter_keeps_an_earlier_answer(opened, cards):
    page = opened(cards)
    press(page, "2", "ArrowLeft", "Enter")
    assert saved(page) == [("/0", "dog")]


def test_a_double_tap_is_one_answer(opened):
    page = opened(audited(), viewport={"width": 360, "height": 700}, has_touch=True)
    page.locator("#none").dblclick(delay=100)
    assert saved(page) == [("/0", "(none)")]


def test_a_double_tap_on_undo_takes_back_one_answer(opened):
    page = opened(audited(), viewport={"width": 360, "height": 700}, has_touch=True)
    press(page, "Enter", "Enter", "Enter")
    page.locator("#undo").dblclick(delay=100)
    assert text(page, "#progress") == "2 of 6 answered"


def test_the_page_and_the_fit_agree_on_what_a_class_is(opened, tmp_path):
    page = opened(audited(), ["forest", "cat"])
    enter(page, "none")
    enter(page, "forest.", "Shift+Enter")
    enter(page, "[1]", "Shift+Enter")
    enter(page, "_")
    (tmp_path / "saved.csv").write_bytes(saved_bytes(page))
    labels = [item.label for item in read_source(tmp_path / "saved.csv").rows]
    assert labels == ["(none)", "forest", "[1]"]


def test_the_answer_keys_work_after_a_filter_is_chosen_by_keyboard(opened):
    page = opened(audited())
    page.focus("#reason-filter")
    press(page, "ArrowDown", "Enter", "-")
    assert saved(page) == [("/0", "cat"), ("/2", "(none)")]


@pytest.mark.parametrize("focused", ["#reason-filter", "#class-filter", "#skip"])
def test_a_typed_class_is_recorded_wherever_the_focus_was(opened, focused):
    page = opened(audited(), ["cat", "dog", "red fox", "7", "10", "11", "12"])
    for typed in ("dog", "red fox", "10"):
        page.focus(focused)
        if focused != "#skip" and typed == "dog":
            press(page, "ArrowDown")
        enter(page, typed)
    assert [label for _, label in saved(page)] == ["dog", "red fox", "10"]


def test_a_phone_held_sideways_shows_the_picture_and_the_buttons(opened, cards):
    page = opened(cards, viewport={"width": 740, "height": 340}, has_touch=True)
    page.tap("#confirm")
    for part in ("#picture", "#confirm", "#none", "#skip"):
        expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
