"""Labels, kept columns and styles survive the way from a file to a model and back."""

import io
import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import xpmlp
from xpmlp.io.tables import table


def written(ran):
    return pd.read_csv(io.StringIO(ran.out), dtype=str, keep_default_na=False)


def labelled(labels):
    return pd.DataFrame({"n": range(len(labels)), "label": labels}).loc[[*range(len(labels))] * 30]


@pytest.fixture
def train(command, quick):
    def run(frame, options="", save=lambda frame, path: frame.to_csv(path, index=False)):
        save(frame, "data")
        ran = command(f"train data --target=-1 -o m {quick} {options}")
        return xpmlp.load("m"), ran.err

    return run


@pytest.mark.parametrize(
    ("labels", "options", "classes", "note"),
    [
        (["Yes", "Yes", "yes", "YES", "No", "No", "NO"], "", ["No", "Yes"], "one class"),
        (["Yes", "yes"], "--text label", ["Yes", "yes"], "different classes"),
        (["AA", "Aa", "aa"], "", ["AA", "Aa", "aa"], "different classes"),
        (["NA", "EU", "?"], "", ["EU", "NA"], "'NA' is a class"),
        (["NA", "EU", "AS"], "--missing NA", ["AS", "EU"], "30 rows with no target"),
        (["NA", "TRUE", "FALSE"], "", ["False", "True"], "30 rows with no target"),
        (["NA", "0", "1"], "", [0, 1], "30 rows with no target"),
    ],
)
def test_labels_make_the_right_classes(labels, options, classes, note, train):
    model, notes = train(labelled(labels), options)
    assert model.classes_.tolist() == classes
    assert notes.count(note) == 1


@pytest.mark.parametrize("save", [pd.DataFrame.to_csv, pd.DataFrame.to_parquet])
def test_a_class_called_na_is_trained_on_and_scored(save, train, command):
    train(labelled(["NA", "EU"]), save=lambda frame, path: save(frame, path, index=False))
    record = json.loads(command("evaluate m data --json").out)
    assert record["confusion_matrix"] == [[30, 0], [0, 30]]


def test_an_unknown_code_is_not_scored_as_a_class_in_another_case(train, command):
    train(labelled(["AA", "AB"]))
    Path("test.csv").write_text("n,label\n0,AA\n0,aa\n")
    assert json.loads(command("evaluate m test.csv --json").out)["accuracy"] == 0.5


def test_a_kept_column_is_as_typed_and_stays_text(train, command):
    train(labelled(["a", "b"]))
    Path("new.csv").write_text("id,n\nNA,0\n?,1\n+4930123456,0\n-5,1\n3.0,0\nA 7,1\n")
    found = written(command("predict m new.csv --keep id"))
    assert found.id.tolist() == ["NA", "?", "'+4930123456", "-5", "3.0", "A 7"]
    pd.DataFrame({"id": pd.array([2**62 + 1, None]), "n": [0, 1]}).to_parquet("new")
    assert written(command("predict m new --keep id")).id.tolist() == [str(2**62 + 1), ""]


def test_a_last_firm_called_total_gets_a_prediction(train, command):
    train(labelled(["a", "b"]))
    Path("new.csv").write_text("firm,n\nBP,1\nEni,1\nShell,0\nTotal,1\n")
    assert written(command("predict m new.csv")).prediction.tolist() == ["b", "b", "a", "b"]


def halves(**spellings):
    days = pd.Series(pd.date_range("2024-01-01", "2024-12-31"))
    columns = {name: days.dt.strftime(spelling) for name, spelling in spellings.items()}
    return pd.DataFrame(columns | {"half": (days.dt.month > 6).map({False: "early", True: "late"})})


def test_an_order_of_dates_belongs_to_one_column_and_one_spelling(train, command, refused):
    model, _ = train(halves(us="%m/%d/%Y", uk="%d/%m/%Y"))
    expected = model.predict_proba(pd.DataFrame({"us": ["2024-12-01"], "uk": ["2024-12-01"]}))
    for row in "12/01/2024,01/12/2024", "01.12.2024,01.12.2024":
        Path("new.csv").write_text(f"us,uk\n{row}\n")
        found = written(command("predict m new.csv")).iloc[:, 1:].astype(float)
        assert found.to_numpy() == pytest.approx(expected, 1e-4)
    Path("new.csv").write_text("us,uk\n01-12-2024,01-12-2024\n")
    assert "--day-first" in refused("predict m new.csv")


def test_a_model_of_format_1_keeps_the_order_of_its_file(train, command, refused):
    model, _ = train(halves(us="%m/%d/%Y"))
    model.columns_ = [replace(column, style={}, seen={}) for column in model.columns_]
    model.notes_["form"]["day_first"] = False
    model.save("m")
    Path("new.csv").write_text("us\n12/01/2024\n")
    assert written(command("predict m new.csv")).prediction.tolist() == ["late"]
    Path("new.csv").write_text("us\n01.12.2024\n")
    assert "--day-first" in refused("predict m new.csv")


def test_a_sheets_decimal_comma_is_not_expected_of_other_files(train, command):
    frame = pd.DataFrame({"n": ["1,25", "1250"] * 30, "label": ["few", "many"] * 30})
    train(
        frame, save=lambda frame, path: frame.to_excel(Path(path), index=False, engine="openpyxl")
    )
    Path("new.csv").write_text("n\n1.250\n")
    assert written(command("predict m new.csv")).prediction.tolist() == ["few"]


def test_swapped_columns_get_one_note_for_all_the_chunks(train, command, homes, monkeypatch):
    train(homes[["zone", "kind", "price"]])
    monkeypatch.setattr(table, "CELLS_IN_A_CHUNK", 1)
    assert "unlike" not in command("predict m data").err
    homes.rename(columns={"zone": "kind", "kind": "zone"}).to_csv("new.csv")
    notes = command("predict m new.csv").err
    assert notes.count("unlike those of training") == 1
    assert "in 'zone', 300 of 300 values are unseen" in notes
