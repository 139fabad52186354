"""What `train` says of a table's model can be trusted, and `info` says it again."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import xpmlp
from xpmlp.cli.printing import rounded


def rmses(out):
    return [float(x.replace(",", "")) for x in re.findall(r"RMSE ([\d,.]+\d)", out)]


@pytest.fixture
def claims(command):
    """One claim in sixteen is a fraud, which sorts first, and `size` hints at it."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.normal(size=1500), "noise": rng.normal(size=1500)})
    frame["kind"] = np.where(frame["size"] + rng.logistic(size=1500) > 3.2, "fraud", "ok")
    frame.to_csv("claims.csv", index=False)
    return frame


@pytest.fixture
def fitted_on(monkeypatch):
    """The arguments of each fit of a regressor."""
    calls, fit = [], xpmlp.TabularRegressor.fit

    def recorded(model, x, y, groups):
        calls.append((x, y, groups))
        return fit(model, x, y, groups=groups)

    monkeypatch.setattr(xpmlp.TabularRegressor, "fit", recorded)
    return calls


def test_a_date_brings_the_score_on_the_latest_rows(command, quick, fitted_on):
    days = np.random.default_rng(0).permutation(500)
    frame = pd.DataFrame({"born": np.datetime64("1950-01-01") + days * 7919 % 9000})
    frame = frame.assign(day=np.datetime64("2020-01-01") + days, sales=days**2 + 0.5)
    frame.to_csv("sales.csv", index=False)

    out = command(f"train sales.csv --target sales -o m {quick}").out

    assert "Latest: 100 rows, with 'day' from 2021-02-04, for a model trained on the 400" in out
    assert sorted(fitted_on[1][1]) == [day**2 + 0.5 for day in range(400)]
    random, latest = rmses(out)
    assert latest > 3 * random
    assert "expect of the future" in out
    info = command("info m").out
    assert rmses(info) == [random, latest]
    assert "Trained on 400 rows" in info
    assert "Latest" not in command(f"train sales.csv --target sales --holdout 0 {quick}").out


def test_groups_are_held_out_whole_and_are_no_input(command, homes, quick, fitted_on):
    frame = homes[["Area"]].assign(street=homes.index % 20, price=homes.index % 20 + 0.5)
    frame.to_csv("homes.csv", index=False)
    out = command(f"train homes.csv --target price --group STREET -o m {quick}").out
    [(x, y, groups)] = fitted_on
    assert "Held out: 60 rows" in out
    assert list(x) == ["Area"]
    assert len(set(zip(y, groups, strict=True))) == len(set(y)) == 16
    frame[["Area"]].to_csv("new.csv", index=False)
    command("predict m new.csv")


def test_a_validation_file_is_scored_as_evaluate_scores_it(command, homes, quick):
    homes[:200].drop(columns="sold").to_csv("a.csv", index=False)
    homes[200:].iloc[:, ::-1].to_csv("b.csv", index=False, sep=";", decimal=",")
    out = command(f"train a.csv --target=-1 --validation b.csv -o m {quick}").out
    assert "Training on 200 rows, and holding out 100." in out
    assert command("evaluate m b.csv").out.replace("Scored", "Held out") in out


def test_the_figures_for_a_rare_class_are_scikit_learns(command, claims, quick):
    ran = command(f"train claims.csv --target kind -o m {quick}")
    assert "Average precision for 'fraud'" in ran.out
    assert "--threshold=fraud=0.2" in ran.out
    assert re.search(r"matter most.*\n  size +(9\d|100)%", ran.out)
    assert not ran.err
    record = json.loads(command("evaluate m claims.csv --json").out)
    pair = claims.kind == "fraud", xpmlp.load("m").predict_proba(claims)[:, 0]
    assert record["roc_auc"] == pytest.approx(metrics.roc_auc_score(*pair))
    assert record["average_precision"] == pytest.approx(metrics.average_precision_score(*pair))
    assert record["log_loss"] == pytest.approx(metrics.log_loss(*pair))
    guess = np.full(len(claims), pair[0].mean())
    assert record["chance"]["log_loss"] == pytest.approx(metrics.log_loss(pair[0], guess))


def test_several_classes_get_the_mean_of_each_against_the_rest(command, made, homes):
    truth = homes.kind.mask(homes.index < 90, "flat")
    homes.assign(kind=truth).to_csv("test.csv")
    record = json.loads(command(f"evaluate {made}/kind test.csv --json").out)
    p = xpmlp.load(made / "kind").predict_proba(homes)
    assert record["roc_auc"] == pytest.approx(metrics.roc_auc_score(truth, p, multi_class="ovr"))
    homes[homes.kind == "flat"].to_csv("test.csv")
    assert json.loads(command(f"evaluate {made}/kind test.csv --json").out)["roc_auc"] is None


def test_a_threshold_is_saved_and_can_be_overridden(command, claims, quick):
    command(
        f"train claims.csv --target kind --threshold FRAUD=0.1 --class-weight ok=.5 -o m {quick}"
    )
    model = xpmlp.load("m")
    assert (model.threshold, model.class_weight) == ({"fraud": 0.1}, {"ok": 0.5})
    for option, least in ("", 0.1), ("--threshold ok=0.7", 0.3):
        written = pd.read_csv(io.StringIO(command(f"predict m claims.csv {option}").out))
        assert (written.prediction == "fraud").equals(written.probability_fraud >= least)
        record = json.loads(command(f"evaluate m claims.csv --json {option}").out)
        assert record["accuracy"] == pytest.approx((written.prediction == claims.kind).mean())
    assert "Predicts 'fraud' where its probability is 0.1 or more" in command("info m").out


@pytest.mark.parametrize(
    ("target", "leak"),
    [
        ("kind", lambda f: f["noise"].where(f.kind == "fraud")),
        ("kind", lambda f: f.kind.map({"fraud": "police", "ok": "bank"})),
        ("size", lambda f: np.exp(3 * f["size"])),
    ],
    ids=["by its gaps", "by its levels", "by a curve"],
)
def test_a_column_that_gives_away_the_target_is_named(target, leak, command, claims, quick):
    claims.assign(leak=leak(claims)).to_csv("claims.csv", index=False)
    [note] = command(f"train claims.csv --target {target} {quick}").err.splitlines()
    assert "'leak' alone gives away the target" in note


def test_intervals_are_those_of_the_model_in_python(command, made, homes):
    out = command(f"predict {made}/price {made}/homes.csv --interval 0.8").out
    expected = xpmlp.load(made / "price").predict_interval(homes, 0.8)
    np.testing.assert_allclose(pd.read_csv(io.StringIO(out))[["low", "high"]], expected, 1e-6)
    assert max(map(len, re.split("[,\n]", out))) <= len("prediction")


def test_a_target_far_from_zero_keeps_its_digits(command, homes):
    model = xpmlp.TabularRegressor(epochs=1, n_members=1, hidden_layer_sizes=16)
    model.fit(homes[["Area"]], 1e12 + homes.Area).save("m")
    homes.to_csv("homes.csv")
    written = pd.read_csv(io.StringIO(command("predict m homes.csv").out))
    np.testing.assert_allclose(written.prediction, model.predict(homes), 0, 1e-3)


def test_many_columns_are_summed_up(command):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 31))).add_prefix("c")
    frame.assign(id=range(40)).to_csv("wide.csv", index=False)
    out = command("train wide.csv --target c30 --epochs 1 --members 1 --hidden 16").out
    kinds = "  number: 'c0', 'c1', 'c2', 'c3', 'c4' and 25 more\n  ignored (an identifier): 'id'"
    assert f"Columns: 31\n{kinds}\n" in out


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_figure_is_short_and_near(x):
    assert len(text := rounded(x / 2)) <= 22
    assert float(text.replace(",", "")) == pytest.approx(x / 2, 1e-3)


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("train homes.csv --target kind --validation homes.csv", 2, "is trained on"),
        ("train homes.csv --target kind --validation odd.csv --holdout .1", 2, "Drop one"),
        ("train homes.csv --target kind --validation few.csv", 1, "lacks 'zone'"),
        ("train homes.csv --target kind --validation odd.csv", 1, "the model's classes are"),
        ("train homes.csv --target kind --group kind", 2, "is the target"),
        ("train few.csv --target Area --group pair", 1, "only one is left"),
        ("train few.csv --target Area --group gap", 1, "Row 2 of column 'gap'"),
        ("train homes.csv --target kind --threshold 0.3", 2, "Name the class"),
        ("train homes.csv --target kind --threshold tent=0.3", 2, "names 'tent'"),
        ("train homes.csv --target kind --threshold flat=30", 2, "between 0 and 1"),
        ("train homes.csv --target price --threshold 0.3", 2, "is for classes"),
        ("train homes.csv --target price --class-weight balanced", 2, "target of classes"),
        ("train homes.csv --target kind --class-weight 5", 2, "such as yes=5"),
        ("predict {}/kind homes.csv --interval 0.9", 2, "is for numbers"),
    ],
)
def test_a_mistake_is_found_before_training(line, status, cause, refused, made, homes):
    homes.to_csv("homes.csv", index=False)
    homes.assign(kind="tent").to_csv("odd.csv", index=False)
    Path("few.csv").write_text("Area,pair,gap\n1.5,a,x\n2.5,b,\n3.5,a,y\n")
    assert cause in refused(line.format(made), status)


def test_a_bare_threshold_is_only_for_a_class_that_says_yes(command, refused, claims, quick):
    line = f"train claims.csv --target kind --threshold 0.2 -o m {quick}"
    assert "Name the class" in refused(line, 2)
    claims.assign(kind=np.where(claims.kind == "ok", "No", "Yes")).to_csv("claims.csv")
    assert "Predicts 'Yes' where its probability is 0.2" in command(line).out


@pytest.mark.parametrize("is_later", [False, True])
def test_a_validation_file_that_is_later_or_shares_groups_is_said_to(is_later, command, quick):
    days = pd.date_range("2024-01-01", periods=120)
    table = pd.DataFrame({"day": days, "who": np.arange(120) // 10, "y": np.sin(np.arange(120))})
    held = table.index >= 100 if is_later else table.index % 6 == 0
    table[~held].to_csv("a.csv", index=False)
    table[held].to_csv("b.csv", index=False)
    ran = command(f"train a.csv --target y --validation b.csv --group who -o m {quick}")
    assert ("are later in 'day'" in ran.out, "Latest" in ran.out) == (is_later, not is_later)
    assert ("12 of the 12 groups in b.csv" in ran.err) != is_later
