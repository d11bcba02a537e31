"""Made linked/. Run it with commit bdfa0c4 (0.2.0) and then tests/ first on the path, from an empty folder."""

import shutil
from pathlib import Path

from released.make_reviewed import COLOURS, HERE, MACHINE, SMALL, picture, write_photos

import mgce
from mgce.backbone import weights
from mgce.data.split_file import write_split

SETTINGS = SMALL | MACHINE | {"epochs": 0}


def write_classes(folder):
    for colour in COLOURS:
        (folder / colour).mkdir(parents=True)
        for number in range(8):
            picture(colour, number).save(folder / colour / f"{number}.bmp")
    return folder


if __name__ == "__main__":
    weights.hf_hub_download = lambda *_: HERE / "stored/weights.safetensors"
    project = Path("project").absolute()
    photos = write_photos(project / "photos")
    labelled = [f"{colour}/{colour}{number}.bmp,{colour}\n" for colour in ("red", "green") for number in range(3)]
    (project / "labels.csv").write_text("".join(["path,label\n", *labelled]))
    mgce.discover(photos, project / "runs/first", project / "labels.csv", **SETTINGS)

    review = mgce.Review.open(project / "runs/first")
    review.name(review.table.set_index("path").category["unlabelled/blue0.bmp"], "sky")
    review.junk("unlabelled/red7.bmp")
    review.table.to_csv(project / "table-1.csv", index=False)
    mgce.update(project / "runs/first", project / "runs/second", **MACHINE)
    review = mgce.Review.open(project / "runs/second")
    review.move("unlabelled/yellow7.bmp", "gold")
    review.table.to_csv(project / "table-2.csv", index=False)

    write_split(mgce.load_dataset(write_classes(Path("classes")), test_share=0.25, split_seed=1), project / "split.csv")

    for file in project.glob("runs/*/config.json"):
        file.write_text(file.read_text().replace(str(project), "/project"))
    shutil.rmtree(HERE / "linked", ignore_errors=True)
    shutil.copytree(project, HERE / "linked", ignore=shutil.ignore_patterns("photos", ".*"))
