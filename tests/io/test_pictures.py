"""Pictures of every kind become the pixels that a viewer shows."""

import json
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import xpmlp
from xpmlp.io import pictures

RED, BLUE, WHITE = (255, 0, 0), (0, 0, 255), (255, 255, 255)


def put(path, colour=RED, mode="RGB", size=(6, 4), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, size, colour).save(path, **options)
    return path


def pixels(folder, size=2, **options):
    return xpmlp.read_pictures(folder, size=size, **options).x


def test_folders_name_the_classes_and_strays_are_ignored(tmp_path):
    paths = [put(tmp_path / "blue/deep/a.PNG", BLUE), put(tmp_path / "red/b.bmp", size=(50, 9))]
    for stray in "red/._b.jpg", "red/Thumbs.db", "notes.txt", ".git/x.png", "__MACOSX/red/b.jpg":
        (tmp_path / stray).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / stray).write_text("not a picture")
    (tmp_path / "red/loop").symlink_to(tmp_path)

    found = xpmlp.read_pictures(tmp_path, size=(3, 2))

    assert (found.classes, found.y.tolist(), found.paths) == (["blue", "red"], [0, 1], paths)
    assert found.x.dtype == np.uint8
    assert found.x.tolist() == [[*BLUE] * 6, [*RED] * 6]


@pytest.mark.parametrize(
    ("name", "mode", "colour", "options", "shown"),
    [
        ("grey.png", "L", 100, {}, (100,) * 3),
        ("bits.png", "1", 1, {}, WHITE),
        ("deep.png", "I;16", 100 * 257, {}, (100,) * 3),
        ("deep.tif", "I;16B", 100 * 257, {}, (100,) * 3),
        ("real.tif", "F", 0.2, {}, (51,) * 3),
        ("clear.png", "RGBA", (9, 9, 9, 0), {}, WHITE),
        ("half.png", "LA", (0, 51), {}, (204,) * 3),
        ("clear.gif", "P", 0, {"transparency": 0}, WHITE),
        ("print.tif", "CMYK", (0, 255, 255, 0), {}, RED),
    ],
)
def test_every_mode_gives_the_colour_that_is_shown(name, mode, colour, options, shown, tmp_path):
    put(tmp_path / name, colour, mode, **options)
    assert pixels(tmp_path).tolist() == [[*shown] * 4]


def test_a_photo_is_turned_upright(tmp_path):
    upright = np.zeros((64, 32), np.uint8)
    upright[:32, :16] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # To be turned clockwise.
    Image.fromarray(np.rot90(upright)).save(tmp_path / "photo.jpg", exif=exif)
    [x] = pixels(tmp_path, (2, 4), grey=True)
    assert (x.reshape(4, 2) > 127).tolist() == [[True, False]] * 2 + [[False, False]] * 2


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
@pytest.mark.parametrize("mode", ["L", "RGBA"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_undone(name, mode, orientation, tmp_path):
    upright = np.arange(24, dtype=np.uint8).reshape(4, 6)
    stored = [upright, upright[:, ::-1], upright[::-1, ::-1], upright[::-1]][(orientation - 1) % 4]
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture = Image.fromarray(stored.T if orientation > 4 else stored)
    picture.convert(mode).save(tmp_path / name, exif=exif)
    assert pixels(tmp_path, (6, 4), grey=True).tolist() == [list(range(24))]


def tags(*entries):
    packed = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + packed + bytes(4)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize(
    "exif",
    [
        b"Exif\0\0not tags",
        b"Exif\0\0II*\0\x08",
        tags((0x0112, 3, 1, b"\6"))[:-9],
        tags((0x0112, 3, 1, b"\6"), (0x011A, 2, 3, b"72")),  # A resolution, as text.
        tags((0x0112, 3, 2, b"\6\0\6")),
    ],
)
def test_a_picture_with_odd_tags_is_read(name, exif, tmp_path):
    put(tmp_path / name, WHITE, exif=exif)
    assert pixels(tmp_path).min() > 250


def test_twelve_bits_in_sixteen_get_one_note(tmp_path):
    put(tmp_path / "a.png", 4095, "I;16"), put(tmp_path / "b.tif", 900, "I;16")
    with pytest.warns(UserWarning, match=r"nearly black: .*a\.png and 1 more"):
        pixels(tmp_path)


def test_train_and_test_are_a_split_and_not_classes(tmp_path):
    for name in "train/cat/a", "train/dog/b", "test/cat/c":
        put(tmp_path / f"split/{name}.png")
    found = xpmlp.read_pictures(tmp_path / "split")
    assert (found.classes, found.y.tolist()) == (["cat", "dog"], [0, 0, 1])
    assert found.split == ["test", "train", "train"]
    put(tmp_path / "vehicles/train/a.png"), put(tmp_path / "vehicles/car/b.png")
    found = xpmlp.read_pictures(tmp_path / "vehicles")
    assert (found.classes, found.split) == (["car", "train"], None)


@pytest.mark.parametrize(
    ("train", "other", "part"),
    [
        ("seg_train/seg_train", "seg_test/seg_test", "test"),
        ("train/images", "val/images", "validation"),
        ("train2017", "eval", "test"),
        ("train", "train", None),
        ("val", "test", None),
    ],
)
def test_the_folders_of_a_split_are_never_the_classes(train, other, part, tmp_path):
    for name in f"{train}/cat/day/a", f"{train}/dog/b", f"{other}/cat/night/c":
        put(tmp_path / f"{name}.png")
    found = xpmlp.read_pictures(tmp_path)
    assert found.classes == ["cat", "dog"]
    assert set(found.split or []) == ({"train", part} if part else set())


@settings(max_examples=15)
@given(st.integers(1, 40), st.integers(1, 9), st.integers(1, 9), st.integers(1, 3))
def test_pixels_come_back_in_order_on_any_number_of_threads(tmp_path_factory, n, w, h, threads):
    folder = tmp_path_factory.mktemp("pictures")
    x = np.random.default_rng(n).integers(0, 256, (n, h, w, 3), np.uint8)
    for i, picture in enumerate(x):
        Image.fromarray(picture).save(folder / f"{i:02}.png")
    assert np.array_equal(pixels(folder, (w, h), n_threads=threads), x.reshape(n, -1))


@pytest.mark.parametrize(
    ("listed", "classes"),
    [
        ({"data": {"b.png": {"label": "10"}, "a.png": {"label": 2.0}}}, [2, 10]),
        ({"a.png": "cat ", ".\\b.png": "dog"}, ["cat", "dog"]),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_labels_a_flat_folder(listed, classes, encoding, tmp_path):
    put(tmp_path / "a.png"), put(tmp_path / "b.png")
    assert xpmlp.read_pictures(tmp_path).y is None
    (tmp_path / "label.json").write_text(json.dumps(listed), encoding)
    found = xpmlp.read_pictures(tmp_path, labels=tmp_path / "label.json")
    assert (found.classes, found.y.tolist()) == (classes, [0, 1])


def test_labels_without_pictures_and_pictures_without_labels_are_named(tmp_path):
    put(tmp_path / "a.png"), put(tmp_path / "extra.png")
    (tmp_path / "label.json").write_text('{"a.png": 0, "../gone.png": 1}')
    with pytest.warns(UserWarning, match=r"gone\.png"), pytest.warns(UserWarning, match="extra"):
        assert len(pixels(tmp_path, labels=tmp_path / "label.json")) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a.png": 0,}', "not valid JSON.*line 1"),
        ('{"a.png": 0, "a.png": 1}', "'a.png' is there twice"),
        ('{"data": {"a.png": {"lable": 0}}}', "gives 'a.png' no whole number or text"),
        ('{"a.png": NaN}', "gives 'a.png' no whole number or text"),
        ("[]", "lists no pictures"),
        ('{"b.png": 0}', "lists 'b.png', but neither"),
    ],
)
def test_a_bad_file_of_labels_is_refused(text, cause, tmp_path):
    put(tmp_path / "a.png")
    (tmp_path / "label.json").write_text(text)
    with pytest.raises(ValueError, match=f"label.json.*{cause}"):
        pixels(tmp_path, labels=tmp_path / "label.json")


@pytest.mark.parametrize("kept", [0, 20, -200])
def test_an_unreadable_picture_is_named(kept, tmp_path):
    Image.effect_noise((64, 64), 50).save(path := tmp_path / "cut.jpg")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=r"cut\.jpg cannot be read"):
        pixels(tmp_path)


def test_sizes_past_the_limits_are_refused_before_decoding(tmp_path, monkeypatch):
    content = (path := put(tmp_path / "huge.png")).read_bytes()
    with pytest.raises(ValueError, match="limit of 1,048,576 pixels"):
        pixels(tmp_path, 1025)
    header = b"IHDR" + struct.pack(">II", 20_000, 20_000) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(ValueError, match=r"huge\.png cannot be read.*exceeds limit"):
        pixels(tmp_path)
    monkeypatch.setattr(pictures, "memory_bytes", lambda: 2**20)
    with pytest.raises(MemoryError, match="size=1024x1024"):
        pixels(tmp_path, 1024)


def test_a_picture_model_is_saved_whole_and_takes_files(tmp_path):
    paths = put(tmp_path / "all/red/a.png"), put(tmp_path / "all/blue/b.png", BLUE)
    found = xpmlp.read_pictures(tmp_path / "all", size=(2, 1))
    net = xpmlp.MLP([6, 2], ["softmax"], input_scale=1 / 255, seed=0, engine="reference")
    net.fit(found.x, found.y, optimizer=xpmlp.Adam(0.1))
    xpmlp.PictureClassifier(net, found.classes, (2, 1)).save(tmp_path / "model")

    model = xpmlp.load(tmp_path / "model")

    assert model.predict(paths).tolist() == ["red", "blue"]
    assert model.predict(str(paths[0])).tolist() == ["red"]
    assert np.array_equal(model.predict_proba(tmp_path / "all"), net.predict(found.x))
    with pytest.raises(ValueError, match="needs 12 inputs"):
        xpmlp.PictureClassifier(net, found.classes, 2)
