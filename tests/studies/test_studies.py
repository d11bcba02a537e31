"""Plans, batches and their tables, with the tiny backbone on a few images."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest

from mgce import load_dataset
from mgce.cli import main
from mgce.studies import execute
from mgce.studies.batch import local_slots
from mgce.studies.catalogue import STUDIES, Study
from mgce.studies.plan import Plan
from mgce.studies.results import load


def plan(studies, out, seeds=1, **settings):
    return Plan(studies, ["fashion"], None, out, seeds, **settings)


def test_a_config_that_studies_share_is_one_run(tmp_path):
    shared = plan(["components", "heads", "alpha"], tmp_path, 2)
    assert (len(shared.cells), len(shared.jobs)) == (2 * (5 + 4 + 5), 2 * (5 + 3 + 4))
    assert shared.describe().endswith("24 are left, with 144 epochs to train")
    assert not list(tmp_path.iterdir())


def test_a_task_carries_no_images(tmp_path):
    batch = plan(["case-study"], tmp_path)
    assert max(len(pickle.dumps(batch.task(job))) for job in batch.left()) < 10_000


def test_quick_paper_means_the_same_runs_whatever_the_devices_defaults(tmp_path):
    def keys(**options):
        return set(plan(["main", "components"], tmp_path, per_class=10, quick_paper=True, **options).jobs)

    on_cpu = keys()
    assert keys(remote_gpu=True) == on_cpu
    assert keys(remote_gpu=True, epochs=200) == keys(epochs=200)
    assert keys(epochs=3) != on_cpu  # a flag beats it
    quick = plan(["splits"], tmp_path, quick_paper=True)
    assert [quick.config(name, {}, 0, 1).k for name in ("cub", "cars", "aircraft")] == [14, 15, "auto"]


def test_a_misspelt_setting_in_a_study_is_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(STUDIES, "mine", Study("Mine", None, {"warm": {"tau": 1}}))
    with pytest.raises(ValueError, match="study mine, variant 'warm': tau=1: there is no such setting"):
        plan(["mine"], tmp_path)


def test_one_run_per_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in local_slots("cuda", None)] == ["2", "5"]
    assert local_slots("cpu", None) == [{"CUDA_VISIBLE_DEVICES": ""}]


def test_a_batch_goes_past_a_failure_and_resumes(flags, tmp_path, monkeypatch, capsys):
    variants = {
        "diverges": {"lr": 1e30},
        "MGCE": {"known_k": True},
        "classifier": {"known_k": True, "readout": "classifier"},
        "k-means": {"known_k": True, "n_categories": 10, "readout": "semi-kmeans"},
    }
    study = Study("Mine", None, variants, questions={"Does it win?": ("MGCE", "k-means")})
    monkeypatch.setitem(STUDIES, "mine", study)
    command = ["reproduce", "mine", "splits", "--datasets", "fashion", "--out", str(tmp_path), "--per-class", "10"]
    command += [*flags, "--note", "in grey"]
    assert main([*command, "--jobs", "2"]) == 1
    assert "mine: diverges" in (said := capsys.readouterr().err.splitlines()[-1]) and "not finite" in said

    table = load("mine", tmp_path)["fashion"].set_index("variant")
    (metrics,) = tmp_path.glob("fashion/*/metrics.json")
    score = json.loads(metrics.read_text())["all"]
    assert list(table.index) == ["MGCE", "classifier", "k-means"]
    assert table.loc["MGCE", "all"] == pytest.approx(score, abs=1e-4)
    assert table.loc["k-means", "n_categories"] == 10
    assert table.default.tolist() == [True, False, False]
    assert {path.suffix for path in tmp_path.glob("figures/fashion/mine.*")} == {".csv", ".png", ".pdf"}
    page = (tmp_path / "figures/mine.md").read_text("utf-8")
    assert all(text in page for text in (f"| MGCE | {100 * score:.1f} |", "in grey.", "Does it win? Not shown"))
    assert f"MGCE & {100 * score:.1f} &" in (tmp_path / "figures/mine.tex").read_text("utf-8")

    del variants["diverges"]
    shutil.rmtree(tmp_path / "fashion")  # the ledger is enough
    (tmp_path / "figures/fashion/mine.csv").unlink()
    assert main(command) == 0
    assert load("mine", tmp_path)["fashion"].set_index("variant").equals(table)
    assert not (tmp_path / "fashion").exists()


def test_a_study_keeps_the_ledgers_further_seeds_and_a_folder_is_not_trained_again(run, tmp_path):
    run(Study("Mine", None, {"frozen": {"epochs": 0}}), seeds=2)
    both = Study("Mine", None, {"frozen": {"epochs": 0}, "small k": {"epochs": 0, "k": 5}})
    assert run(both).groupby("variant").seed.agg(list).to_dict() == {"frozen": [0, 1], "small k": [0]}
    assert len(run.done) == 1

    finished = {file: file.stat().st_mtime_ns for file in tmp_path.glob("fashion/*/metrics.json")}
    (tmp_path / "figures/fashion/runs.jsonl").unlink()
    assert len(run(both, seeds=1)) == len(run.done) == 2
    assert {file: file.stat().st_mtime_ns for file in tmp_path.glob("fashion/*/metrics.json")} == finished


def test_a_row_stays_in_its_table_when_another_score_of_its_run_fails(run, tmp_path, monkeypatch):
    frozen = {"own": {"epochs": 0}}
    before = run(Study("Mine", None, frozen))
    (tmp_path / "figures/fashion/mine.csv").unlink()
    monkeypatch.setattr("mgce.studies.readouts.search_count", lambda *_: 1 / 0)
    with pytest.raises(ValueError, match="1 failed"):
        run(Study("Mine", None, frozen | {"k-means": {"epochs": 0, "readout": "kmeans"}}))
    after = load("mine", tmp_path)["fashion"]
    assert (after.variant.tolist(), after["all"].tolist()) == (["own"], before["all"].tolist())


def test_the_case_study_counts_every_unlabelled_image_and_the_notebooks_show_a_batch(run, tmp_path, monkeypatch):
    def here(notebook, target, parameters, verbose):
        """In this process, which saves a kernel's imports."""
        assert parameters.keys() <= set(execute.parameter_names(notebook))
        variables = {}
        for cell in (cell for cell in nbformat.read(notebook, 4).cells if cell.cell_type == "code"):
            exec(cell.source, variables)
            variables |= parameters if "parameters" in cell.metadata.get("tags", []) else {}
        executed.append(target)

    executed = []
    monkeypatch.setattr(execute, "execute", here)
    run("case-study", notebooks=True)
    assert len(list(tmp_path.glob("fashion/*/metrics.json"))) == 2  # notebook 6 loads the study's run
    assert sorted(path.name[:2] for path in executed) == ["06", "07", "08"]
    assert (tmp_path / "figures/fashion/case-study-images.png").exists()
    trace, data = load("case-study-concepts", tmp_path)["fashion"], load_dataset("fashion").cut(10)
    assert trace["class"].nunique() == 3
    for name, counts in trace.groupby("class"):
        unlabelled = ((data.truth == data.classes.index(name)) & ~data.labelled).sum()
        assert set(counts.groupby(["epoch", "expert"]).images.sum()) == {unlabelled}


def test_a_variant_chooses_its_split(run, tmp_path):
    table = run(Study("Mine", None, {str(x): {"label_share": x} for x in (0.3, 0.8)}, "sweep"), epochs=0)
    assert table.split.tolist() == ["label share 0.3", "label share 0.8"]
    for share, folder in zip((0.3, 0.8), table.run, strict=True):
        labelled = pd.read_csv(tmp_path / "fashion" / folder / "assignments.csv").status == "labelled"
        assert labelled.sum() == load_dataset("fashion", label_share=share).cut(10).labelled.sum()
    assert "several splits" in (tmp_path / "figures/mine.md").read_text("utf-8")


def test_another_programs_features_are_a_row_and_new_ones_a_new_run(run, tmp_path):
    data, file = load_dataset("fashion").cut(10), tmp_path / "mine.npy"
    study = Study("Mine", None, {"Mine": {"features": str(file), "readout": "kmeans", "known_k": True}})
    np.save(file, np.eye(10)[data.truth])
    assert run(study)["all"].tolist() == [1]
    page = (tmp_path / "figures/mine.md").read_text("utf-8")
    assert "Mine: the features in mine.npy, clustered by kmeans with K given" in page
    np.save(file, np.random.default_rng(0).normal(size=(100, 10)))
    assert run(study)["all"][0] < 0.5

    np.save(file, np.eye(10))
    with pytest.raises(ValueError, match=r"variant 'Mine': .* has 10 rows, and fashion has 100"):
        run(study)
    assert not run.done


def test_another_programs_clusters_are_scored_as_they_stand(run, tmp_path):
    data, files = load_dataset("fashion").cut(10), [str(tmp_path / f"{seed}.csv") for seed in (0, 1)]
    for file, clusters in zip(files, (data.truth, np.zeros(100, int)), strict=True):
        pd.DataFrame({"path": data.paths, "category": clusters}).to_csv(file, index=False)
    study = Study("Mine", None, {"Frozen": {"epochs": 0}, "Theirs": {"predictions": files}})
    largest = np.bincount(data.truth[~data.labelled]).max() / (~data.labelled).sum()
    assert run(study).query("variant == 'Theirs'")["all"].tolist() == pytest.approx([1, largest], abs=1e-4)
    assert "Theirs: another program's clusters" in (tmp_path / "figures/mine.md").read_text("utf-8")

    pd.read_csv(files[1])[:20].to_csv(files[1], index=False)
    with pytest.raises(ValueError, match="study mine, variant 'Theirs'"):
        run(study, seeds=2)
    assert not run.done


@pytest.mark.skipif(not shutil.which("slurmctld"), reason="the Slurm test needs Debian's slurm-wlm")
def test_a_job_array_on_a_real_slurm(flags, tmp_path):
    (script := tmp_path / "batch.py").write_text(
        "import sys\n"
        "from mgce import cli\n"
        "from mgce.studies import catalogue\n"
        "catalogue.STUDIES['mine'] = catalogue.Study('Mine', None, {'frozen': {'epochs': 0}})\n"
        "sys.exit(cli.main())\n"
    )
    batch = f"reproduce mine --datasets fashion --out {tmp_path} --per-class 10 --seeds 2 --executor slurm"
    slurm = Path(__file__).parents[2] / "scripts/one_node_slurm.sh"
    command = [slurm, sys.executable, script, *batch.split(), "--slurm", "cpus-per-task=1", "mem=2G", *flags]
    subprocess.run(command, check=True, timeout=400)
    assert load("mine", tmp_path)["fashion"].seed.tolist() == [0, 1]
    assert sorted(path.name[:3] for path in tmp_path.glob("logs/*_log.out")) == ["1_0", "1_1"]


@pytest.mark.parametrize("option", [{"known_k": True}, {"readout": "kmeans"}])
def test_a_key_of_a_variant_is_refused_for_a_whole_batch(tmp_path, option):
    with pytest.raises(ValueError, match="each study sets it"):
        plan(["main"], tmp_path, **option)


def test_a_plot_of_training_refuses_a_file_of_features_before_any_run(tmp_path, monkeypatch):
    monkeypatch.setitem(STUDIES, "mine", Study("Mine", None, {"Mine": {"features": "mine.npy"}}, "gains"))
    with pytest.raises(ValueError, match="does not train"):
        plan(["mine"], tmp_path)
