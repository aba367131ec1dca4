import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from misd import MisdError
from misd.inputs import images
from misd.inputs.images import decode
from misd.inputs.names import to_words
from misd.inputs.pictures import named_pictures
from tests.support.made_up import saved

NOISE = Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8))


@pytest.mark.parametrize(
    ("mode", "colour", "kind", "expected"),
    [
        ("I;16", 32896, "PNG", (128, 128, 128)),
        ("F", 0.5, "TIFF", (128, 128, 128)),
        ("RGBA", (0, 0, 0, 0), "PNG", (255, 255, 255)),
        ("CMYK", (0, 255, 255, 0), "JPEG", (255, 0, 0)),
        ("L", 128, "PNG", (128, 128, 128)),
        ("LA", (128, 255), "PNG", (128, 128, 128)),
        ("1", 1, "BMP", (255, 255, 255)),
    ],
)
def test_every_mode_gives_the_colour_that_a_person_sees(mode, colour, kind, expected):
    assert decode(saved(Image.new(mode, (4, 4), colour), kind)).getpixel((0, 0)) == expected


def test_a_photo_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert decode(saved(Image.new("RGB", (4, 2)), "JPEG", exif=exif)).size == (2, 4)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(saved(NOISE, "JPEG")[:1500], "damaged"), (b"", "empty"), (b"<html>", "not an image")],
    ids=["cut", "empty", "html"],
)
def test_a_broken_file_is_refused(content, cause):
    with pytest.raises(MisdError, match=cause):
        decode(content)


def test_too_many_pixels_are_refused(monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 4000)
    with pytest.raises(MisdError, match="more than 4,000 pixels"):
        decode(saved(NOISE))


@given(
    st.sampled_from(["PNG", "JPEG", "GIF", "BMP", "WEBP"]),
    st.integers(0, 200),
    st.binary(max_size=8),
)
def test_a_garbled_file_decodes_or_is_refused(kind, place, junk):
    content = saved(NOISE.resize((8, 8)), kind)
    try:
        assert decode(content[:place] + junk + content[place + len(junk) :]).mode == "RGB"
    except MisdError as error:
        assert "\n" not in str(error)


def test_arrays_and_tensors_give_the_same_picture():
    pixels = np.array(NOISE)
    tensor = torch.tensor(pixels).permute(2, 0, 1)
    for form in (pixels, pixels / 255, tensor, tensor / 255, tensor[None], [pixels], NOISE):
        [(_, picture)] = named_pictures(form)
        assert picture.tobytes() == NOISE.tobytes()


def test_normalised_pixels_are_refused():
    with pytest.raises(MisdError, match="before any normalising"):
        list(named_pictures(np.array(NOISE) / 127.5 - 1))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("AnnualCrop", "annual crop"),
        ("sea_ice", "sea ice"),
        ("001.Black_footed_Albatross", "black footed albatross"),
        ("3d_printer", "3d printer"),
        ("7", "7"),
    ],
)
def test_folder_names_become_words(name, words):
    assert to_words(name) == words
