"""A bad file gets a ValueError that names it, and nothing worse."""

import copy
import os
import pickle
import random
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import xpmlp
from tests.helpers import classifier, peak_bytes
from tests.io.cases import opened, rewrite

FIXTURES = Path(__file__).with_name("format-1")
JUNK = [None, True, -1, 0, 10**30, 0.5, "", "x", [], [[]], [10**12] * 3, {}, {"float": "nan"}]
JUNK += [{"tuple": [1]}, {"array": ["int64", [1], [1]]}, {"formula": ["huber", {"delta": 1}]}]


@pytest.fixture(params=["checkpoint", "classifier"])
def path(request, tmp_path):
    return Path(shutil.copy(FIXTURES / f"{request.param}.safetensors", tmp_path))


def assert_refused(path, reason=""):
    with pytest.raises(ValueError, match=f"(?s)^{re.escape(str(path))} cannot be loaded.*{reason}"):
        xpmlp.load(path)


def places(value):
    """Each container in some JSON with each of its keys, or the first few of a list's."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 3)):
            yield value, key
            yield from places(value[key])


def test_a_file_cut_at_any_length_is_refused(tmp_path):
    classifier().save(path := tmp_path / "net")
    for length in reversed(range(path.stat().st_size)):
        os.truncate(path, length)
        assert_refused(path, "cut short")


def test_a_changed_digit_or_weight_is_caught_by_the_checksum(path):
    content, rng = path.read_bytes(), random.Random(0)
    start, end = content.index(b'{\\"version'), 8 + int.from_bytes(content[:8], "little")
    description = range(start, content.index(b'}}"', start))
    for place in rng.sample(description, 200) + rng.sample(range(end, len(content)), 30):
        damaged = bytearray(content)
        damaged[place] ^= 1 << rng.randrange(8)
        path.write_bytes(damaged)
        assert_refused(path)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_with_no_checksum_any_wrong_value_is_refused_or_gives_a_model_that_predicts(path):
    (description, tensors), rng = opened(path), random.Random(0)
    for holder, key in list(places(description)):
        original = holder[key]
        for junk in rng.sample(JUNK, 4):
            holder[key] = copy.deepcopy(junk)
            rewrite(path, description, tensors)
            try:
                model = xpmlp.load(path)
            except ValueError:
                assert_refused(path)
            else:
                assert len(model.predict(np.zeros((2, 5)))) == 2
        holder[key] = original


def test_no_field_is_left_to_a_default(path):
    description, tensors = opened(path)
    for holder, key in list(places(description)):
        if isinstance(holder, dict) and holder is not description.get("fitted"):
            original = holder.pop(key)
            rewrite(path, description, tensors)
            assert_refused(path)
            holder[key] = original
    description["architecture"]["loss"] = None
    rewrite(path, description, tensors)
    assert_refused(path, "default")


def test_foreign_files_are_refused_and_a_pickle_is_not_run(tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path, tensors = tmp_path / "net", {"w": np.ones(2)}
    for content in pickle.dumps(Marker()), b"a,b\n1,2\n" * 9, b"\xff" * 99:
        path.write_bytes(content)
        assert_refused(path, "not a safetensors file")
    assert not (tmp_path / "ran").exists()
    safetensors.numpy.save_file(tensors, path)
    assert_refused(path, "not one that xpmlp saved")
    for text in "{", "[]", "[" * 10**5, '{"version": NaN}', '{"version": 1, "class": "os"}':
        safetensors.numpy.save_file(tensors, path, {"xpmlp": text})
        assert_refused(path)
    with pytest.raises(FileNotFoundError):
        xpmlp.load(tmp_path / "absent")


def test_a_newer_format_asks_for_a_newer_xpmlp(path):
    rewrite(path, {"version": 3}, opened(path)[1])
    assert_refused(path, "version 3.*Install a newer xpmlp")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda w: {}, "disagree"),
        (lambda w: {"weights[0]": w, "stray": w}, "disagree"),
        (lambda w: {"weights[0]": w.T.copy()}, "its description says"),
        (lambda w: {"weights[0]": w.astype("float16")}, "its description says"),
        (lambda w: {"weights[0]": w * np.nan}, "NaN"),
        (lambda w: {"weights[0]": w, "optimizer/t": np.array(-1)}, "t=-1"),
    ],
)
def test_tensors_must_be_as_described(path, change, reason):
    description, tensors = opened(path)
    changed = change(tensors.pop("weights[0]"))
    rewrite(path, description, tensors | changed)
    assert_refused(path, reason)


@pytest.mark.parametrize(
    ("part", "key", "claim"),
    [
        ("architecture", "sizes", [5, 10**5, 10**5, 3]),
        ("architecture", "sizes", [5] * 50_000),
        ("architecture", "l2", {"array": ["U100000000", [1], ["a"]]}),
        ("architecture", "l2", {"array": ["float64", [10**8], [0]]}),
        ("architecture", "l2", {"array": ["str", [10_001], ["a" * 10_000] + [""] * 10_000]}),
        ("training", "slots", [str(i) for i in range(20_000)]),
    ],
    ids=range(6),
)
def test_large_claims_are_refused_before_they_are_allocated(path, part, key, claim):
    description, tensors = opened(path)
    description[part][key] = claim
    rewrite(path, description, tensors)
    assert peak_bytes(lambda: assert_refused(path)) < 4e6
