"""Training on a folder of pictures."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import xpmlp


def test_the_saved_file_holds_the_size_and_the_class_names(command, made):
    model = xpmlp.load(made / "colour")
    assert (model.size, model.classes, model.net.sizes) == ((4, 3), ["green", "red"], [36, 16, 2])
    assert "4x3, in colour" in command(f"info {made}/colour").out
    record = json.loads(command(f"evaluate {made}/colour {made}/photos --json").out)
    assert record["confusion_matrix"] == [[150, 0], [0, 150]]


def test_each_picture_gets_a_row_with_its_name(command, made):
    shutil.copy(made / "photos/red/red0.png", "=a.png")
    shutil.copy(made / "photos/green/green0.png", "b.png")
    ran = command(f"predict {made}/colour .")
    written = pd.read_csv(io.StringIO(ran.out))
    assert written.iloc[:, :2].to_numpy().tolist() == [["'=a.png", "red"], ["b.png", "green"]]
    np.testing.assert_allclose(written.iloc[:, 2:].sum(axis=1), 1, 1e-5)
    assert ran.err.split()[-4:] == ["green", "1", "red", "1"]


def test_a_flat_folder_takes_its_labels_from_a_file(command, refused, made):
    for colour in "red", "green":
        shutil.copytree(made / "photos" / colour, "flat", dirs_exist_ok=True)
    labels = {path.name: {"label": int("red" in path.name)} for path in Path("flat").iterdir()}
    Path("label.json").write_text(json.dumps({"data": labels}))
    assert "--labels" in refused("train flat")

    options = "--size 2 --hidden 0 --solver sgd --batch-size all --epochs 60 --plot cost.png"
    out = command(f"train flat --labels label.json {options}").out

    assert "Trained for 60 epochs" in out
    assert "Held out: 60 rows" in out
    assert xpmlp.load("flat.safetensors").predict(
        ["flat/red1.png", "flat/green1.png"]
    ).tolist() == [1, 0]


def test_held_out_pictures_are_not_trained_on(command, made, monkeypatch):
    seen, fit, predict = [], xpmlp.MLP.fit, xpmlp.MLP.predict

    def spy_on_fit(net, x, y, **options):
        seen.extend([x, options["validation_data"][0]])
        return fit(net, x, y, **options)

    monkeypatch.setattr(xpmlp.MLP, "fit", spy_on_fit)
    monkeypatch.setattr(xpmlp.MLP, "predict", lambda net, x: seen.append(x) or predict(net, x))
    command(f"train {made}/photos --size 4x3 --hidden 16 --epochs 1")
    assert list(map(len, seen)) == [216, 24, 60]
    assert len(np.unique(np.concat(seen), axis=0)) == 300


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ("", 1, "broken.jpg cannot be read"),
        ("--size 2000x2000", 1, "--size 2000x2000 is past the limit"),
        ("--target 3", 2, "--target is for tables"),
        ("--plot photos/red/red0.png", 2, "one of the pictures"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(options, status, cause, refused, made):
    shutil.copytree(made / "photos", "photos")
    Path("photos/red/broken.jpg").write_text("not a picture")
    Path("old.safetensors").write_text("precious")
    assert cause in refused(f"train photos -o old.safetensors {options}", status)


def test_a_folder_that_is_split_keeps_its_split(command, made):
    for i, path in enumerate(sorted((made / "photos").glob("*/*"))):
        folder = Path("split", ["Test", "val", "val", *["train"] * 7][i % 10], path.parent.name)
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder)
    line = "train split --size 2 --hidden 0 --epochs 1 -o m"
    assert "Training on 210, choosing the epoch with 60, and holding out 30" in command(line).out
    assert xpmlp.load("m").classes == ["green", "red"]
    assert json.loads(command("evaluate m split --json").out)["rows"] == 30
    assert "Training on 300, and holding out 0" in command(f"{line} --holdout 0").out
    shutil.rmtree("split/Test")
    assert "holding out 60" in command(line).out
