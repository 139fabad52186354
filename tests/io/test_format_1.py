"""Files of format version 1 open, whole, in every release. Never make these files again.

They hold models trained on synthetic data, and `expected.json` has what those predicted.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import xpmlp
from tests.helpers import assert_close, assert_same_bits
from tests.io.cases import full_fit, opened
from xpmlp.io.migrations import from_version_1

FOLDER = Path(__file__).with_name("format-1")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def test_the_checkpoint_predicts_as_it_did_and_can_be_resumed():
    net = xpmlp.load(FOLDER / "checkpoint.safetensors")
    assert_close(net.predict(EXPECTED["x"]), EXPECTED["checkpoint"], 1e-6)
    assert_close(net.averaged().predict(EXPECTED["x"]), EXPECTED["averaged"], 1e-6)
    history = full_fit(net, resume=True, epochs=4)
    assert (history.loss[:3], [*history.snapshots]) == (EXPECTED["loss"], [2, 4])


def test_the_classifier_predicts_as_it_did_and_trains_on():
    model = xpmlp.load(FOLDER / "classifier.safetensors")
    x = pd.DataFrame(EXPECTED["x"], columns=[*"abcde"])
    assert_close(model.predict_proba(x), EXPECTED["classifier"], 1e-12)
    assert model.predict(x).tolist() == EXPECTED["labels"]
    model.set_params(batch_size="auto").partial_fit(x, EXPECTED["labels"])
    assert_close(model.predict_proba(x), EXPECTED["trained_on"], 1e-8)


@pytest.mark.parametrize("name", ["checkpoint", "classifier"])
def test_saving_a_loaded_file_loses_nothing(tmp_path, name):
    xpmlp.load(old := FOLDER / f"{name}.safetensors").save(tmp_path / "new")
    (description, tensors), (new_description, new_tensors) = opened(old), opened(tmp_path / "new")
    expected = from_version_1(description) | {"version": 2}
    if name == "checkpoint":  # Its slots show that layer 1 sat out all nine steps.
        frozen = "weights[1]", "scale[1]", "shift[1]"
        expected["training"]["optimizer"]["skipped"] = dict.fromkeys(frozen, 9)
    assert new_description == expected
    assert new_tensors.keys() == tensors.keys()
    assert_same_bits([np.asarray(new_tensors[name]) for name in tensors], tensors.values())
