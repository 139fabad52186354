"""Options, config files, and how the command behaves as a process."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xpmlp
from xpmlp import extras
from xpmlp.cli.options import COMMANDS, FLAGS
from xpmlp.cli.outputs import inert
from xpmlp.cli.parsing import parse
from xpmlp.data.holdout import hold_out

ROOT = Path(__file__).parents[2]
CONFIGS = {
    "run.json": '\ufeff{"data": "a.csv", "hidden": [8, 4], "learning-rate": 1e-2, "epochs": 5, '
    '"target": -1, "header": false, "ignore": "id", "seed": null}',
    "run.toml": 'data = "a.csv"\nhidden = "8,4"\nlearning_rate = 0.01\nepochs = 5\n'
    'target = "-1"\nheader = false\nignore = ["id"]\n',
}


def start(*arguments, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *arguments], env=environment, **pipes, **options)


def await_second_epoch(process):
    shown = b""
    while not re.search(rb"epoch ([2-9]|\d\d+)/", shown) and (more := process.stderr.read1()):
        shown += more


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_file_sets_what_flags_do_and_a_flag_overrides_it(name, tmp_path):
    (tmp_path / name).write_text(CONFIGS[name], "utf-8")
    flags = "--hidden 8,4 --learning-rate .01 --epochs 7 --target -1 --no-header --ignore id"
    expected = vars(parse(["train", *flags.split(), str(tmp_path / "a.csv")]))
    found = vars(parse(["train", "--epochs", "7", "--config", str(tmp_path / name)]))
    assert found == expected | {"config": tmp_path / name}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"epocs": 3}, "'epocs', which train does not take. Did you mean epochs?"),
        ({"epochs": 2.5}, "not a whole number"),
        ({"epochs": True}, "not text or a number"),
        ({"header": "no"}, "not true or false"),
        ({"holdout": 20}, "not a share"),
        ([], "holds no options"),
        ({}, "train needs DATA"),
    ],
)
def test_a_bad_config_file_is_refused(config, cause, refused):
    Path("run.json").write_text(json.dumps(config))
    assert cause in refused("train --config run.json", 2)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "required: COMMAND"),
        ("fit a.csv", "invalid choice"),
        ("train a.csv --epoch 3", "Did you mean --epochs?"),
        ("train a.csv b.csv", "does not take 'b.csv'"),
        ("train a.csv --learning-rate nan", "not a number above 0"),
        ("train a.csv --size big", "such as 64x48"),
        ("predict model", "predict needs DATA"),
    ],
)
def test_a_bad_command_line_gets_one_line(line, cause, refused):
    assert cause in refused(line, 2)


def test_the_manual_lists_every_flag():
    manual = (ROOT / "docs" / "command-line.md").read_text("utf-8")
    assert {option.flag for option in FLAGS} <= set(re.findall("`(--[a-z-]+)", manual))


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_loads_no_extra(name):
    with start("-X", "importtime", "-m", "xpmlp", *name.split(), "--help", text=True) as process:
        out, err = process.communicate()
    assert out.startswith(f"usage: xpmlp {name}")
    assert "xpmlp.cli.parsing" in err
    assert not re.search(r"\b(pandas|sklearn|PIL|matplotlib|pyarrow|llvmlite|scipy)\b", err)


def test_a_missing_extra_names_its_install_command(refused, made, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    assert 'pip install ".[cli]"' in refused(f"train {made}/photos")


def test_info_says_why_no_gpu_is_usable(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    out = command("info").out
    assert f"NumPy {np.__version__}" in out
    assert "not usable. CuPy cannot be imported" in out


def test_a_bare_network_is_described_but_not_run(command, refused, made):
    xpmlp.MLP([3, 7, 2]).save("net")
    assert "44 parameters" in command("info net").out
    assert "takes arrays" in refused(f"predict net {made}/homes.csv")


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
@pytest.mark.parametrize("data", ["photos --size 4x3", "homes.csv --target kind --members 1"])
def test_ctrl_c_saves_the_best_model_so_far(data, made, tmp_path):
    line = f"-m xpmlp train {data} --hidden 16 --epochs 1000000 --progress -o {tmp_path}/m"
    with start(*line.split(), cwd=made) as process:
        await_second_epoch(process)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate()
    assert process.returncode == 130
    assert b"Saved the best model so far" in out
    assert b"Held out" in out
    assert b"Traceback" not in err
    assert type(xpmlp.load(tmp_path / "m")).__name__.endswith("Classifier")


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_the_model_is_saved_even_if_ctrl_c_also_ends_the_reader_of_its_output(made, tmp_path):
    line = (
        f"-m xpmlp train photos --size 4x3 --hidden 16 --epochs 1000000 --progress -o {tmp_path}/m"
    )
    with start(*line.split(), cwd=made) as process:
        await_second_epoch(process)
        process.stdout.close()
        process.send_signal(signal.SIGINT)
        process.stderr.read()
    assert xpmlp.load(tmp_path / "m").classes == ["green", "red"]


def test_a_closed_pipe_ends_it_quietly(made):
    with start(
        "-m", "xpmlp", "predict", "colour", "photos", "--engine=reference", cwd=made
    ) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_name_cannot_send_codes_to_the_terminal(refused):
    Path("a.csv").write_text("\x1b[2Jx,y\n1,2\n")
    assert r"\x1b[2Jx" in refused("train a.csv --target nothing")


@given(st.text("=+-@\t\r 1.ea(", max_size=6))
def test_no_cell_is_a_formula_and_no_text_is_lost(text):
    cell = inert(text)
    assert cell in (text, f"'{text}")
    if cell.lstrip(" ").startswith(tuple("=+-@")):
        assert cell[0] in "+-"
        float(cell)


@given(st.lists(st.integers(0, 4), min_size=1), st.floats(0, 0.99), st.integers(0, 9))
def test_each_class_gives_its_share_of_held_out_rows_but_keeps_one(labels, share, seed):
    held = hold_out(labels := np.array(labels), share, seed)
    for label in set(labels):
        taken = held[labels == label]
        assert not taken.all()
        assert abs(taken.sum() - share * len(taken)) < 1
