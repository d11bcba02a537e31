"""Whatever changes about a study, its table is the one that a fresh --out would get."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from safetensors.torch import load_file, save_file

from mgce import MGCE, Study, load_dataset
from mgce.config import DEFAULTS, Config
from mgce.data.split_file import split_table
from mgce.runs.key import MACHINE, key_of, run_settings
from mgce.studies.plan import Plan

pytestmark = [pytest.mark.usefixtures("no_figures"), pytest.mark.filterwarnings("ignore::UserWarning")]
SETTINGS = {"lr": 0.02, "threshold": 0.995, "k": 6, "epochs": 2, "crop": "whole", "alpha": 1, "min_size": 9, "lam": 0.9}


def test_after_any_one_change_the_table_is_that_of_a_fresh_folder(run, tiny, colours, tmp_path):
    rng = np.random.default_rng(0)
    weights, code, split = tmp_path / "best.safetensors", tmp_path / "my.py", tmp_path / "split.csv"
    shutil.copy(tiny["backbone"], weights)
    code.write_text("from my_weight import W\ndef loss(batch):\n    return W * batch.z.square().mean()\n")
    (tmp_path / "my_weight.py").write_text("W = 1")
    rows = split_table(load_dataset(colours, test_share=0.25)).drop(columns="is_old")
    rows.to_csv(split, index=False)
    options = {"backbone": str(weights), "split": str(split), "per_class": None, "epochs": 1}
    study = Study("Mine", None, {"Mine": {"extra_loss": f"{code}:loss"}})

    def setting():
        name = rng.choice([name for name in SETTINGS if options.get(name) != SETTINGS[name]])
        options[str(name)] = SETTINGS[name]

    def image(held_out):
        file = colours / rng.choice(rows.path[rows.held_out == held_out])
        Image.fromarray(rng.integers(256, size=(40, 48, 3), dtype=np.uint8)).save(file)

    def cell(column, among, value):
        rows.loc[rng.choice(rows.index[among]), column] = value
        rows.to_csv(split, index=False)

    def weight(prefix):
        state = load_file(weights)
        state[rng.choice(sorted(name for name in state if name.startswith(prefix)))] += 0.3
        save_file({name: tensor.clone() for name, tensor in state.items()}, weights)

    changes = [
        setting,
        setting,
        lambda: image(False),
        lambda: image(True),
        lambda: cell("label", rows.label != "", ""),
        lambda: cell("truth", rows.held_out & (rows.truth != "red"), "red"),
        lambda: weight("blocks"),
        lambda: weight("pos_embed"),
        lambda: code.write_text(code.read_text().replace("square", "abs")),
        lambda: (tmp_path / "my_weight.py").write_text("W = 50"),
    ]
    run(study, colours, **options)
    for number in rng.permutation(len(changes)):
        changes[number]()
        again = run(study, colours, **options)
        assert len(run.done) == 1
        fresh = run(study, colours, out=tmp_path / f"fresh-{number}", **options)
        pd.testing.assert_frame_equal(again.drop(columns="seconds"), fresh.drop(columns="seconds"))
    options["backbone"] = str(shutil.move(weights, tmp_path / "moved.safetensors"))
    assert run(study, colours, **options).run.equals(again.run) and not run.done


@pytest.mark.parametrize("name", sorted(DEFAULTS.keys() - MACHINE))
def test_every_setting_is_part_of_the_key(name):
    manifest = run_settings(Config()) | {"method": 1, "fingerprints": {}}
    other = {"extra_loss": "my.py:a@1", "clusterer": "my.py:a@1", "backbone": "dino-b16", "recipe": "paper"}.get(
        name, 7
    )
    assert key_of(manifest | {name: other}) != key_of(manifest)


def test_a_folder_refuses_other_weights_under_any_name(tiny, photos, tmp_path):
    (files, labels, _), state = photos, load_file(tiny["backbone"])
    frozen = tiny | {"epochs": 0}
    MGCE(**frozen).fit(files, labels, out=tmp_path / "run")
    save_file(state | {"norm.bias": state["norm.bias"] + 1}, tmp_path / "other.safetensors")
    with pytest.raises(FileExistsError, match="weights files differ"):
        MGCE(**frozen | {"backbone": tmp_path / "other.safetensors"}).fit(files, labels, out=tmp_path / "run")


def test_an_edited_attribute_of_a_loss_never_loads_the_old_run(tiny, photos, tmp_path):
    def loss(batch):
        return loss.weight * batch.z.square().mean()

    def fit(weight):
        loss.weight = weight
        return MGCE(**tiny | {"epochs": 1}, extra_loss=loss).fit(*photos[:2], out=tmp_path)

    assert fit(0.1).metrics_["seconds"] == fit(0.1).metrics_["seconds"]
    with pytest.raises(FileExistsError, match="holds another run"):
        fit(5)


def test_two_equal_batches_at_once_share_their_run(tiny, colours, tmp_path):
    plan = Plan(["case-study"], [colours], None, tmp_path, **tiny | {"epochs": 0})
    (job,) = plan.left()
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: plan.task(job)(), range(2))) == [None, None]
    plan.ledgers["colours"].read()
    assert not plan.left()
