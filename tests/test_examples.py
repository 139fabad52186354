"""The examples reach their accuracies. Each figure is the median of three seeds on one split."""

import subprocess
import sys
from pathlib import Path
from statistics import median

import pytest

from examples import cats_and_dogs, digits, fashion_mnist, sine_image, uci

# The examples leave the choice of engine to xpmlp, as users do.
pytestmark = pytest.mark.filterwarnings("ignore::xpmlp.EngineWarning")


def run(example, *arguments, cwd):
    command = [sys.executable, example.__file__, *arguments]
    return subprocess.check_output(command, cwd=cwd, text=True)


def is_png(path: Path):
    return path.read_bytes().startswith(b"\x89PNG")


def test_the_demo_reads_digits():
    assert digits.main() >= 0.97


def test_sines_fit_a_picture_far_better_than_rectifiers_do(tmp_path):
    scores = sine_image.main(output=tmp_path / "fits.png", size=64)
    assert scores["sine"] > max(30, scores["relu"] + 8)

    run(sine_image, "fits.png", "--epochs", "1", cwd=tmp_path)
    assert is_png(tmp_path / "sine_image.png")


@pytest.mark.parametrize("example", [cats_and_dogs, fashion_mnist, uci])
def test_an_example_takes_its_data_folder_as_an_argument(example, tmp_path):
    assert "folder" in run(example, "--help", cwd=tmp_path)


def test_the_uci_sets_reach_their_accuracies_on_held_out_rows(data_folder, tmp_path):
    accuracies = uci.main(data_folder, tmp_path / "plot.png")
    assert accuracies["optdigits", "relu"] >= 0.965
    assert accuracies["spambase", "relu"] >= 0.93
    assert accuracies["mushroom", "relu"] == 1
    assert is_png(tmp_path / "plot.png")


def test_the_uci_loss_curves_are_pytorchs(data_folder):
    pytest.importorskip("torch")
    assert uci.compare_with_pytorch(data_folder) < 1e-8


def test_fashion_mnist_reaches_its_accuracy(data_folder):
    assert fashion_mnist.main(data_folder / "fashion-mnist") >= 0.885


def test_three_hidden_units_learn_the_training_photos(data_folder):
    pytest.importorskip("llvmlite", reason="10,000 epochs take too long on the reference engine")
    (x, y), (x_test, y_test) = cats_and_dogs.read(data_folder / "cats" / "original")
    assert (x.shape, y.sum(), x_test.shape, y_test.sum()) == ((600, 49152), 300, (100, 49152), 50)
    nets = [cats_and_dogs.train("49152-3-1 network", x, y, seed)[0] for seed in range(3)]
    assert median((net.classify(x) == y).mean() for net in nets) >= 0.95


def test_cats_and_dogs_scores_both_models_on_both_labels(data_folder, tmp_path):
    printed = run(cats_and_dogs, data_folder / "cats" / "original", "--epochs", "3", cwd=tmp_path)
    assert "logistic regression" in printed
    assert printed.count("on the training photos") == 2
    assert printed.count("cats called cat") == printed.count("dogs called cat") == 12
    assert is_png(tmp_path / "cats.png")
