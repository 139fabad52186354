"""Training on a table, and using the model on files that differ from it."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import xpmlp
from xpmlp.io.tables import table


def predictions(ran):
    return pd.read_csv(io.StringIO(ran.out), skip_blank_lines=False)


def test_train_says_how_it_read_the_file_and_how_good_the_model_is(command, made, quick):
    out = command(f"train {made}/homes.csv --target ' PRICE' --plot loss.png {quick}").out
    assert "300 rows" in out
    assert "Task: regression" in out
    assert "Held out: 60 rows" in out
    assert "beside a baseline" in out
    assert Path("loss.png").read_bytes().startswith(b"\x89PNG")
    model = xpmlp.load("homes.safetensors")
    assert [c.kind for c in model.columns_] == ["number", "category", "date", "category"]
    assert all(str(column) in out for column in model.columns_)


def test_the_columns_are_told_before_training_begins(command, made, monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(xpmlp.TabularRegressor, "fit", interrupted)
    assert "zone: category (3 levels)" in command(f"train {made}/homes.csv --target price", 130).out


def test_a_footnote_gets_no_prediction(command, made):
    Path("new.csv").write_text("zone,Area,sold\n7,50,2024-03-01\nSource: the land registry\n")
    ran = command(f"predict {made}/kind new.csv")
    assert predictions(ran).prediction.fillna("").tolist() == ["house", ""]
    assert "'Source: the land registry'" in ran.err


def test_booleans_may_come_back_as_ones_and_zeros(command, quick):
    Path("pets.csv").write_text("barks,kind\n" + "TRUE,dog\nFALSE,cat\n" * 40)
    command(f"train pets.csv --target kind -o m {quick}")
    Path("new.csv").write_text("barks\n0\n1\n")
    assert predictions(command("predict m new.csv")).prediction.tolist() == ["cat", "dog"]


@pytest.mark.parametrize(("option", "kind"), [("", "time"), ("--text at", "ignored")])
def test_times_of_day_are_learnt_from_unless_they_are_called_text(option, kind, command, quick):
    rows = (f"{m // 60}:{m % 60:02},{'am' if m < 720 else 'pm'}\n" for m in range(0, 1440, 7))
    Path("day.csv").write_text("at,half\n" + "".join(rows))
    command(f"train day.csv --target half -o m {quick} {option}")
    Path("new.csv").write_text("at\n03:01:30\n21:00\n")
    learnt = predictions(command("predict m new.csv")).prediction.tolist() == ["am", "pm"]
    assert (xpmlp.load("m").columns_[0].kind, learnt) == (kind, kind == "time")


def test_amounts_stored_as_text_are_not_taken_for_classes(command, refused, homes, quick):
    homes.astype({"price": str}).to_parquet("homes")
    assert "Pass --task regression" in refused("train homes --target price", 2)
    command(f"train homes --target price --task regression -o m {quick}")
    assert xpmlp.load("m").score(homes, homes.price) > 0.9


def test_a_model_that_was_not_named_never_replaces_another(command, made):
    Path("homes.safetensors").write_text("precious")
    command(f"train {made}/homes.csv --target kind --epochs 1 --members 1")
    assert Path("homes.safetensors").read_text() == "precious"
    assert xpmlp.load("homes-2.safetensors").classes_.tolist() == ["=1+1", "flat", "house"]


@pytest.mark.parametrize(
    ("option", "kind"), [("", "TabularClassifier"), ("--task regression", "TabularRegressor")]
)
def test_a_few_whole_numbers_are_classes_unless_told_otherwise(option, kind, command, homes):
    homes.assign(rooms=homes.Area // 50).to_csv("rooms.csv")
    out = command(f"train rooms.csv --target=-1 --epochs 1 --members 1 -o m {option}").out
    assert type(xpmlp.load("m")).__name__ == kind
    assert "Left out: 'column 0'" in out  # pandas' row numbers.


def test_predictions_are_those_of_the_model_in_python(command, made, homes):
    written = predictions(command(f"predict {made}/price {made}/homes.csv"))
    assert list(written) == ["prediction"]
    np.testing.assert_allclose(written.prediction, xpmlp.load(made / "price").predict(homes), 1e-6)


def shuffled_and_shouted(frame):
    frame = frame.iloc[:, ::-1].rename(columns=lambda name: f" {name.upper()}").assign(extra="x")
    frame.to_csv("new", index=False)


WRITERS = {
    "other names and order": shuffled_and_shouted,
    "no header": lambda f: f.to_csv("new", index=False, header=False),
    "no header or target": lambda f: f.iloc[:, :-1].to_csv("new", index=False, header=False),
    "German": lambda f: f.to_csv("new", index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "Parquet": lambda f: f.to_parquet("new"),
    "xlsx": lambda f: f.to_excel(Path("new"), index=False, engine="openpyxl"),
}


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize("zone", ["007", "7"])
def test_one_row_in_any_form_is_read_as_it_was_in_training(form, zone, command, made, homes):
    row = homes[homes.zone == zone][:1]
    WRITERS[form](row)
    written = predictions(command(f"predict {made}/kind new"))
    assert written.prediction.tolist() == row.kind.tolist()
    np.testing.assert_allclose(
        written.iloc[:, 1:], xpmlp.load(made / "kind").predict_proba(row), 1e-4
    )


def test_a_model_from_a_file_with_no_header_goes_by_position(command, homes, quick):
    homes[["kind", "zone", "Area"]].to_csv("bare.csv", index=False, header=False)
    command(f"train bare.csv --target 0 -o m {quick}")
    Path("new.csv").write_text("7,50\n007,50\n")
    assert predictions(command("predict m new.csv")).prediction.tolist() == ["house", "flat"]


def test_numbers_can_be_read_as_categories(command, quick):
    Path("zips.csv").write_text("zip,kind\n" + "10.0,a\n20.0,b\n30.0,a\n" * 40)
    assert "zip: category" in command(f"train zips.csv --target kind --text zip -o m {quick}").out
    Path("new.csv").write_text("zip\n10\n20\n")
    assert predictions(command("predict m new.csv")).prediction.tolist() == ["a", "b"]


def test_an_estimator_saved_from_python_runs_too(command, made, homes):
    model = xpmlp.TabularRegressor(epochs=1, n_members=1, engine="reference")
    model.fit(homes[["Area", "zone"]], homes.price).save("m")
    record = json.loads(command(f"evaluate m {made}/homes.csv --target price --json").out)
    assert record["r2"] == pytest.approx(metrics.r2_score(homes.price, model.predict(homes)), 1e-4)


def test_a_row_comes_out_for_each_that_went_in(command, made, homes, monkeypatch):
    monkeypatch.setattr(table, "CELLS_IN_A_CHUNK", 1)
    rows = homes.assign(id=[f"{i:04}" for i in range(300)])
    rows.iloc[100:205], rows.loc[0, "Area"], rows.loc[1, "id"] = None, None, "@SUM(A1)"
    rows.to_csv("new.csv", index=False)

    out = command(f"predict {made}/kind new.csv --keep ID -o out.tsv").out

    written = pd.read_csv("out.tsv", sep="\t", dtype={"id": str}, skip_blank_lines=False)
    assert written.id.tolist()[:3] == ["0000", "'@SUM(A1)", "0002"]
    assert written.prediction.equals(rows.kind.replace("=1+1", "'=1+1").rename("prediction"))
    assert list(written)[2:] == ["probability_=1+1", "probability_flat", "probability_house"]
    counts = dict(line.split() for line in out.splitlines()[1:])
    assert counts == rows.kind.value_counts().astype(str).to_dict()


def test_a_fault_far_down_the_input_leaves_the_old_predictions(refused, made, homes, monkeypatch):
    monkeypatch.setattr(table, "CELLS_IN_A_CHUNK", 1)
    homes.assign(Area=[*homes.Area[:-1], "big"]).to_csv("new.csv", index=False)
    Path("out.csv").write_text("precious")
    assert "row 300 of column 'Area' holds 'big'" in refused(
        f"predict {made}/kind new.csv -o out.csv"
    )


@pytest.mark.parametrize("line", ["train new.csv --target price -o m", "evaluate {}/price new.csv"])
def test_an_infinity_is_refused_by_its_row_in_the_file(line, refused, made, homes):
    homes.assign(price=homes.price.mask(homes.index == 200, np.inf)).to_csv("new.csv")
    assert "Row 201 of column 'price'" in refused(line.format(made))


def test_classification_figures_are_scikit_learns(command, made, homes):
    truth = homes.kind.mask(homes.index < 40, "flat").mask(homes.index > 290, "tent")
    homes.assign(kind=(truth.str.upper() + ".").mask(truth == "tent", "tent")).to_csv("test.csv")

    ran = command(f"evaluate {made}/kind test.csv --json --plot matrix.svg")

    record, labels = json.loads(ran.out), ["=1+1", "flat", "house", "tent"]
    said = xpmlp.load(made / "kind").predict(homes)
    precision, recall, *_ = metrics.precision_recall_fscore_support(truth, said, zero_division=0)
    assert [c["label"] for c in record["classes"]] == labels
    assert [c["precision"] for c in record["classes"]] == pytest.approx([*precision[:3], None])
    assert [c["recall"] for c in record["classes"]] == pytest.approx(recall)
    assert record["confusion_matrix"] == metrics.confusion_matrix(truth, said).tolist()
    assert record["accuracy"] == pytest.approx(metrics.accuracy_score(truth, said))
    assert record["baseline"] == {"label": "flat", "accuracy": (truth == "flat").mean()}
    assert "no class 'tent'" in ran.err
    assert "house" in Path("matrix.svg").read_text()
    assert f"Accuracy {record['accuracy']:.2%}" in command(f"evaluate {made}/kind test.csv").out


def test_regression_figures_are_scikit_learns(command, made, homes):
    text = homes.assign(price=homes.price.mask(homes.index < 5)).to_csv()
    Path("test.csv").write_text(f"{text}Total,35000,,,4e7,\n")
    ran = command(f"evaluate {made}/price test.csv --json --plot errors.png")
    record, pair = (
        json.loads(ran.out),
        (homes.price[5:], xpmlp.load(made / "price").predict(homes[5:])),
    )
    assert record["rmse"] == pytest.approx(metrics.root_mean_squared_error(*pair), 1e-4)
    assert 0.9 < record["r2"] == pytest.approx(metrics.r2_score(*pair), 1e-4)
    assert record["baseline"]["rmse"] == pytest.approx(homes.price[5:].std(ddof=0))
    assert "5 rows with no target" in ran.err


def test_info_lists_what_a_model_holds(command, made):
    out = command(f"info {made}/kind").out
    assert all(word in out for word in ("TabularClassifier", "Target: kind", "'house'", "zone"))


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("train homes.csv", 2, "--target: one of 'Area'"),
        ("train homes.csv --target prise", 1, "Did you mean 'price'?"),
        ("train homes.csv --target kind --task regression", 1, "not a number"),
        ("train homes.csv --target sold", 1, "not a number"),
        ("train homes.csv --target kind --solver sgd", 2, "--solver is for pictures"),
        ("train homes.csv --target kind -o homes.csv", 2, "would be lost"),
        ("train homes.csv --target kind -o odd.csv", 2, "not a model"),
        ("train homes.csv --target kind -o nowhere/m", 1, "folder does not exist"),
        ("train homes.csv --target kind --plot loss.txt", 2, "must end in"),
        ("train homes.csv --target kind --backend tpu", 1, "--backend 'tpu' is unknown"),
        ("train homes.csv --target kind --seed 5000000000", 2, "below 4294967296"),
        ("train odd.csv --target a --ignore b", 1, "no column left"),
        ("train odd.csv --target a", 1, 'Pass --decimal "."'),
        ("train odd.csv --target a --decimal , -o m", 1, "only one class"),
        ("train gone.csv --target a -o m", 1, "gone.csv: No such file"),
        ("predict m odd.csv", 1, "lacks 'Area', 'zone', 'sold'"),
        ("predict m homes.csv -o homes.csv", 2, "would be lost"),
        ("predict m homes.csv -o out.xlsx", 2, ".csv or .tsv"),
        ("predict m . -o odd.csv", 1, "is a folder"),
        ("predict homes.csv m", 1, "homes.csv cannot be loaded"),
        ("evaluate m homes.csv --target zone", 1, "the model's classes are"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(line, status, cause, refused, made):
    Path("homes.csv").write_bytes((made / "homes.csv").read_bytes())
    Path("m").write_bytes((made / "kind").read_bytes())
    Path("odd.csv").write_text("a;b\n1;1,234\n1;2,345\n")
    assert cause in refused(line, status)


def test_adults_test_file_scores_as_it_is(command, data_folder):
    command(f"train {data_folder}/adult/adult.data --target=-1 -o m --epochs 1 --members 1")
    record = json.loads(command(f"evaluate m {data_folder}/adult/adult.test --json").out)
    assert [c["rows"] for c in record["classes"]] == [12435, 3846]
    assert record["accuracy"] > 0.8
