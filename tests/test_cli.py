import dataclasses
import json
import re
import subprocess
import sys

import pandas as pd
import pytest

from mgce import Config
from mgce.cli import build_parser, main


def test_every_config_field_is_a_flag():
    config, words = Config(recipe="paper", scales=(1, 0.5), n_categories=7, workers=1, preset="cub", cl=False), []
    for name, value in dataclasses.asdict(config).items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif value is not None:
            words += [f"--{flag}", *map(str, value if isinstance(value, tuple) else [value])]
    parsed = vars(build_parser().parse_args(["demo", *words]))
    assert Config(**{field.name: parsed.get(field.name) for field in dataclasses.fields(Config)}) == config


def test_help_lists_every_command_once_under_a_heading():
    parser = build_parser()
    groups = re.findall(r"^(\w.*):\n((?:  [a-z]+  .*\n)+)", parser.format_help(), re.MULTILINE)
    listed = [line.split()[0] for _, lines in groups for line in lines.splitlines()]
    (commands,) = (action.choices for action in parser._actions if action.choices)
    assert len(groups) == 4
    assert sorted(listed) == sorted(commands)


def test_help_shows_a_dozen_settings_and_help_all_the_rest(capsys):
    shown = []
    for flag in ("--help", "--help-all"):
        with pytest.raises(SystemExit):
            main(["train", flag])
        flags = set(re.findall(r"^  --([\w-]+)", capsys.readouterr().out, re.MULTILINE))
        shown.append({field.name for field in dataclasses.fields(Config) if field.name.replace("_", "-") in flags})
    assert len(shown[0]) == 12
    assert len(shown[1]) == len(dataclasses.fields(Config))


def test_train_then_show_and_clear_the_cache(flags, tmp_path, capsys, empty_cache):
    assert main(["train", "fashion", "--out", str(tmp_path / "run"), "--known-k", *flags, "--epochs", "1"]) == 0
    output = capsys.readouterr()
    assert "K = 10 was given" in output.out
    assert "training: 100%" in output.err
    assert json.loads((tmp_path / "run/config.json").read_text())["preset"] == "fashion"
    for arguments, said in (([], "19.5MB  in all"), (["--clear"], "19.5MB  deleted"), ([], "0.00B  in all")):
        assert main(["cache", *arguments]) == 0
        assert said in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "COMMAND"),
        ("demo --epoch 3", "unrecognized arguments: --epoch"),
        ("demo --epochs many", "epochs='many'"),
        ("demo --image-size 100", "multiple of the patch size, 14"),
        ("demo --n-categories 2", "below the 25 known classes"),
        ("demo --known-k --n-categories 12", "give one of them"),
        ("demo --out pyproject.toml", "is a file"),
        ("train birds --out x", "choose from demo, fashion, cub, cars"),
        ("train cub --out x", "needs --data"),
        ("train cars --data nowhere --out x", "stanford_cars/ with devkit"),
        ("reproduce mian --datasets demo --out x", "there is no study 'mian'"),
        ("reproduce main --datasets demo birds --out x", "there is no data set 'birds'"),
        ("reproduce main --datasets demo --out x --epoch 1", "unrecognized arguments: --epoch"),
        ("reproduce main --datasets demo --out x --seed 1", "--seeds sets it"),
        ("reproduce main --datasets demo --out x --slurm partition=gpu", "needs --executor slurm"),
        ("discover nowhere --out x", "nowhere does not exist"),
        ("discover . --out x", "holds no image"),
        ("discover pyproject.toml --out x", "neither a folder of images nor an .npy"),
        ("discover . --labels none.csv --out x", "there is no label table at none.csv"),
        ("predict . . --out new.csv", "not a run folder"),
        ("export .", "--out DIR, --manifest FILE.csv, or both"),
        ("update . --out x", "not a run folder"),
        ("evaluate . --out x", "not a run folder"),
        ("train demo --out x --known Bag --known-share 0.5", "give one of them"),
        ("train fashion --out x --known Bags", "no class 'Bags'"),
        ("train demo --out x --test-share 20", "from 0 to below 1"),
        ("demo --extra-loss my.py:loss", "there is no file"),
        ("export . --out x", "not a run folder"),
    ],
)
def test_bad_input_is_one_line_and_a_failure(words, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pyproject.toml").touch()
    with pytest.raises(SystemExit) as stop:
        sys.exit(main(words.split()))
    (line,) = capsys.readouterr().err.splitlines()
    assert stop.value.code in (1, 2)
    assert line.startswith("mgce: error: ")
    assert message in line
    assert [file.name for file in tmp_path.iterdir()] == ["pyproject.toml"]


def test_train_and_split_cut_a_data_set_alike(flags, tmp_path):
    cut = ["fashion", "--per-class", "12", "--class-share", "0.4"]
    assert main(["train", *cut, "--out", str(tmp_path / "run"), *flags, "--epochs", "0"]) == 0
    assert main(["split", *cut, "--out", str(tmp_path / "split.csv")]) == 0
    trained, listed = (pd.read_csv(tmp_path / file).path.tolist() for file in ("run/assignments.csv", "split.csv"))
    assert trained == listed and len(trained) == 4 * 12


@pytest.mark.parametrize("line", ["cross_entropy(batch.z, batch.y[:3])", "batch.z @ batch.z"])
def test_an_error_in_the_users_code_gets_its_traceback(line, flags, photos, tmp_path, capsys):
    (tmp_path / "my.py").write_text("from my_parts import loss\n")
    (tmp_path / "my_parts.py").write_text(
        f"from torch.nn.functional import cross_entropy\ndef loss(batch):\n    return {line}\n"
    )
    command = ["discover", str(photos[0][0].parent), "--out", str(tmp_path / "run"), "--recipe", "mgce", *flags]
    assert main([*command, "--extra-loss", f"{tmp_path}/my.py:loss"]) == 1
    shown = capsys.readouterr().err.partition("Traceback (most recent call last):\n")[2].splitlines()
    assert shown[:2] == [f'  File "{tmp_path / "my_parts.py"}", line 3, in loss', f"    return {line}"]


def test_a_short_run_with_the_real_weights_learns(tmp_path):
    command = [sys.executable, "-m", "mgce", "train", "fashion", "--out", "run"]
    command += ["--image-size", "56", "--epochs", "2", "--k", "50"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    base, fine, coarse = metrics["expert_concepts"]
    assert metrics["old"] > metrics["frozen_old"]  # in two epochs, All gains little more than its noise
    assert min(metrics["all"], metrics["frozen_all"]) > 0.4  # one cluster for everything would score 0.13
    assert fine > base > coarse
    for text in (
        f"{metrics['frozen_all']:.3f}",
        f"{metrics['all']:.3f}",
        f"Found {metrics['n_categories']} categories",
    ):
        assert text in result.stdout
