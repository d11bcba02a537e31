"""The command line. `mgce.NAME` and other heavy imports wait until a command runs, so that --help answers at once."""

import argparse
import io
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

import mgce
from mgce.bank.store import clear_cache, store_sizes
from mgce.config import FIELDS, PRESETS
from mgce.data.split_options import SPLIT_OPTIONS
from mgce.machine.disk import cache_dir
from mgce.machine.progress import size_text
from mgce.seams.files import own_traceback
from mgce.studies.catalogue import STUDIES

DATASET_HELP = f"{', '.join(PRESETS)}, or a folder with a subfolder per class"
COMMON = (  # the settings that --help shows
    "recipe", "backbone", "image_size", "crop", "mirror", "views", "epochs",
    "n_categories", "k", "granularity", "seed", "device",
)  # fmt: skip


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"mgce: error: {message} (see {self.prog} --help)\n")


class HelpAll(argparse.Action):
    def __call__(self, parser: Any, *_: Any) -> None:
        for action in parser._actions:
            if action.dest in FIELDS:
                action.help = explain(action.dest)
        parser.print_help()
        parser.exit()


def build_parser() -> Parser:
    parser = Parser(prog="mgce", formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False)
    commands = parser.add_subparsers(required=True, metavar="COMMAND", help="one of those above; each has a --help")
    menu = ["Sort images into known classes and new ones."]  # argparse cannot put commands under headings

    def add(name: str, run: Callable[..., object], summary: str, usage: str | None = None) -> Parser:
        """No flag may be abbreviated, since a later one would change what the short form means."""
        menu.append(f"  {name:12}{summary}")
        command = commands.add_parser(name, usage=usage and f"mgce {name} {usage}", allow_abbrev=False)
        command.set_defaults(command=run)
        return command

    menu.append("\nlearn:")
    demo = add("demo", run_train, "train on the embedded images", "[--out DIR] [settings]")
    demo.add_argument("--out", metavar="DIR", help="the run folder; without it only a picture is saved, here")
    demo.set_defaults(dataset="demo", data=None, picture=True)

    notebooks = add("notebooks", run_notebooks, "copy the course into a folder, overwriting nothing")
    notebooks.add_argument("folder", metavar="DIR", type=Path)
    notebooks.add_argument("--student", action="store_true", help="without solutions and outputs, to hand to a class")

    course = add("course", run_course, "run the course and export it as HTML")
    course.add_argument("--out", metavar="DIR", type=Path, required=True, help="for the pages, runs and figures")
    for flag in ("--dataset", "--data", "--backbone", "--image-size", "--epochs", "--seed", "--per-class"):
        kind = str if flag in ("--dataset", "--data", "--backbone") else int
        course.add_argument(flag, type=kind, default=argparse.SUPPRESS, help="the notebooks' parameter of this name")
    add_split(course)

    menu.append("\nsort your own images:")
    usage = "SOURCE --out DIR [--labels TABLE] [--n-categories K] [--trust] [settings]"
    discover = add("discover", partial(run_round, "discover"), "sort a folder of images into categories", usage)
    discover.add_argument("source", metavar="SOURCE", help="a folder with a subfolder per known class, or an .npy")
    discover.add_argument("--out", metavar="DIR", required=True, help="the run folder; the same command resumes it")
    discover.add_argument("--labels", metavar="TABLE", help="CSV, TSV or xlsx with the columns path and label")
    discover.add_argument("--trust", action="store_true", help="also hide some known classes, and see them come back")
    add_settings(discover, "Here the recipe is plus, and epochs and views fit the number of images.")

    usage = "RUN FOLDER --out FILE.csv [settings]"
    predict = add("predict", run_predict, "put new images in a run's categories", usage)
    predict.add_argument("run", metavar="RUN", help="a finished run folder")
    predict.add_argument("source", metavar="FOLDER", help="of images; or an .npy, if the run was made from vectors")
    predict.add_argument("--out", metavar="FILE.csv", required=True)
    add_settings(predict, "The others are the run's.", ["backbone", "device", "mps", "precision", "workers", "verbose"])

    export = add("export", lambda **given: mgce.export(**given), "copy a run's images into a folder per category")
    export.add_argument("run", metavar="RUN", help="a finished run folder")
    export.add_argument("--out", metavar="DIR", help="a new or empty folder")
    export.add_argument("--manifest", metavar="FILE.csv", help="write a table of the images and their categories")
    export.add_argument("--source", metavar="DIR", help="the images' folder, if it has moved")
    export.add_argument("--link", action="store_true", help="make symbolic links, not copies")
    for command in (predict, export):
        command.add_argument("--round", metavar="N", type=int, help="an earlier round, in place of the latest")

    usage = "RUN --out NEXT [--source DIR] [--labels TABLE] [settings]"
    update = add("update", partial(run_round, "update"), "sort again, with your review and any new images", usage)
    update.add_argument("run", metavar="RUN", help="a finished run folder")
    update.add_argument("--out", metavar="NEXT", required=True, help="the next run's folder")
    update.add_argument("--source", metavar="DIR", help="the images' folder, if it has moved")
    update.add_argument("--labels", metavar="TABLE", help="CSV, TSV or xlsx with the columns path and label")
    add_settings(update, "Here those that you leave out are the run's.")

    menu.append("\nresearch:")
    usage = "NAME_OR_FOLDER [--data DIR] --out DIR [--known-k] [split] [settings]"
    train = add("train", run_train, "train on a benchmark, under the paper's protocol", usage)
    train.add_argument("dataset", metavar="NAME_OR_FOLDER", help=DATASET_HELP)
    train.add_argument("--out", metavar="DIR", required=True, help="the run folder; the same command resumes it")

    split = add("split", run_split, "write which images are labelled, for another program to use")
    split.add_argument("name", metavar="NAME_OR_FOLDER", help=DATASET_HELP)
    split.add_argument("--out", metavar="FILE.csv", type=Path, required=True)

    evaluate = add("evaluate", partial(run_analysis, "evaluate"), "show what a run or any program got right and wrong")
    evaluate.add_argument("run", metavar="RUN_OR_TABLE", help="a run folder, or a table of path and category")
    evaluate.add_argument("--hierarchy", metavar="TABLE", help="the column class, then one for each coarser level")
    compare = add("compare", partial(run_analysis, "compare"), "show what changed from one run to others")
    compare.add_argument("runs", metavar="RUN", nargs="+", help="two finished run folders or more")
    for command in (evaluate, compare):
        command.add_argument("--truth", metavar="TABLE", help="a split file, or the columns path and label")
        command.add_argument("--data", metavar="DIR", help="the images' folder, if it has moved")
        command.add_argument("--out", metavar="DIR", required=True, help="for the tables and plots")

    usage = "STUDY... --datasets NAME... --data DIR --out DIR [--seeds N] [options] [settings]"
    reproduce = add("reproduce", run_reproduce, "redraw the paper's tables and figures", usage)
    reproduce.add_argument("studies", metavar="STUDY", nargs="+", help=", ".join(["all", *STUDIES, "FILE.py"]))
    reproduce.add_argument("--datasets", metavar="NAME_OR_FOLDER", nargs="+", required=True, help=DATASET_HELP)
    reproduce.add_argument("--out", metavar="DIR", required=True, help="for everything; the same command resumes")
    reproduce.add_argument("--seeds", metavar="N", type=int, default=1, help="run seeds 0 to N - 1 [1]")
    quick = "the larger setting of our results: the paper's backbone and k, whole images, 2 views, 50 epochs"
    reproduce.add_argument("--quick-paper", action="store_true", help=quick)
    small = "the smaller one, into figures/laptop: DINOv2-S at 112 pixels, heads of 512, 30 epochs"
    reproduce.add_argument("--laptop", action="store_true", help=small)
    reproduce.add_argument("--dry-run", action="store_true", help="list the runs and the work left")
    reproduce.add_argument("--note", metavar="TEXT", default="", help="a line for every caption")
    reproduce.add_argument("--notebooks", action="store_true", help="also run notebooks 6 to 8 on the results")
    reproduce.add_argument("--bare", action="store_true", help="figures without title and footer, for a paper")
    reproduce.add_argument("--executor", choices=["local", "slurm"], default="local")
    reproduce.add_argument("--jobs", metavar="N", type=int, help="runs at once [one per GPU, or 1; 256 on Slurm]")
    reproduce.add_argument("--slurm", metavar="KEY=VALUE", nargs="+", default=[], help="sbatch's, as partition=gpu")
    for command in (train, split, reproduce):
        command.add_argument("--data", metavar="DIR", help="the folder that holds the benchmarks")
        command.add_argument("--class-share", metavar="X", type=float, help="keep this share of known and new classes")
        command.add_argument("--per-class", metavar="N", type=int, help="keep this many images of each class")
        add_split(command)
    for command in (demo, train):
        command.add_argument("--known-k", action="store_true", help="give the method the true number of classes")
    for command in (demo, train, reproduce):
        add_settings(command)

    menu.append("\nthis machine:")
    cache = add("cache", run_cache, "show the place and size of the feature cache")
    cache.add_argument("--clear", action="store_true", help="empty it")

    doctor = add("doctor", run_doctor, "check this machine's device against the CPU's answers")
    doctor.add_argument("--device", metavar="X", default="auto", help="cpu, cuda, cuda:N or mps [auto]")
    parser.description = "\n".join(menu)
    return parser


def add_split(parser: argparse.ArgumentParser) -> None:
    """load_dataset's options."""
    note = "Without these, a published benchmark keeps its published split."
    group = parser.add_argument_group("split", note, argument_default=argparse.SUPPRESS)
    for name, keywords in SPLIT_OPTIONS.items():
        group.add_argument(f"--{name.replace('_', '-')}", **keywords)


def add_settings(parser: argparse.ArgumentParser, note: str = "", only: Sequence[str] = ()) -> None:
    """A flag per Config field. Values stay text, and Config converts and checks them."""
    group = parser.add_argument_group("settings", f"In brackets, the mgce recipe's defaults on a CPU. {note}")
    if not only:
        group.add_argument("--help-all", action=HelpAll, nargs=0, default=argparse.SUPPRESS, help="list every setting")
    for name in only or FIELDS:
        kind = FIELDS[name].annotation
        options: dict[str, Any] = {"metavar": "X", "nargs": "+" if name == "scales" else None}
        if get_origin(kind) is Literal:
            options = {"metavar": "|".join(get_args(kind))}
        elif kind is bool:
            options = {"action": argparse.BooleanOptionalAction}
        flag = group.add_argument(f"--{name.replace('_', '-')}", default=argparse.SUPPRESS, **options)
        flag.help = explain(name) if only or name in COMMON else argparse.SUPPRESS


def explain(setting: str) -> str:
    field = FIELDS[setting]
    return f"{field.description}" + ("" if field.default is None else f" [{field.default}]")


def run_train(
    dataset: str, data: str | None, out: str | None, known_k: bool, picture: bool = False, **settings: Any
) -> None:
    if known_k and "n_categories" in settings:
        raise ValueError("--known-k and --n-categories both set K: give one of them")
    split = {name: settings.pop(name) for name in (*SPLIT_OPTIONS, "per_class", "class_share") if name in settings}
    images = mgce.load_dataset(dataset, data, **split)
    settings.setdefault("preset", images.preset)
    if known_k:
        settings["n_categories"] = images.n_classes
    model = mgce.MGCE(**settings)
    print(images, flush=True)
    print(model.fit_dataset(images, out).summary())
    if picture:
        from mgce.course.plots.found import save_picture

        print(f"See what it found in {save_picture(images, model.run_, out)}")
    if out:
        print(f"The run is in {out}")


def run_split(out: Path, **arguments: Any) -> None:
    from mgce.data.split_file import write_split

    images = mgce.load_dataset(**arguments)
    write_split(images, out)
    print(images, f"Wrote {out}", sep="\n")


def run_round(function: str, out: str, **arguments: Any) -> None:
    model = getattr(mgce, function)(out=out, **arguments)
    print(model.summary(), _tally(model.assignments_), sep="\n")
    print(f"Open {Path(out) / 'report.html'}" if model.config.report else f"The run is in {out}")


def run_predict(out: str, **arguments: Any) -> None:
    from mgce.curate.discover import predict

    print(_tally(predict(out=out, **arguments)), f"Wrote {out}", sep="\n")


def run_analysis(function: str, out: str, **arguments: Any) -> None:
    print(getattr(mgce, function)(out=out, **arguments), f"The tables and plots are in {out}", sep="\n")


def run_doctor(device: str) -> None:
    from mgce.doctor.checks import doctor

    if not doctor(device):
        raise ValueError("a check failed: see the lines above")


def _tally(assignments: Any) -> str:
    counts = assignments.status.value_counts()
    return "Images by status: " + ", ".join(f"{n:,} {status}" for status, n in counts.items())


def run_reproduce(slurm: list[str], **arguments: Any) -> None:
    options = {}
    for option in slurm:
        name, _, value = option.lstrip("-").partition("=")
        if not value:
            raise ValueError("--slurm takes KEY=VALUE pairs, such as partition=gpu")
        options[name] = value
    mgce.reproduce(slurm=options, **arguments)


def run_notebooks(folder: Path, student: bool) -> None:
    from mgce.course.files import copy_notebooks

    for path, written in copy_notebooks(folder.expanduser(), student).items():
        print(f"wrote {path}" if written else f"kept your {path}")


def run_course(out: Path, **parameters: Any) -> None:
    from mgce.course.files import export_course

    print(*export_course(out.expanduser(), parameters), sep="\n")


def run_cache(clear: bool) -> None:
    sizes = store_sizes()
    for name, size in sizes.items():
        print(f"{size_text(size):>8}  {name}")
    if clear:
        clear_cache()
    print(f"{size_text(sum(sizes.values())):>8}  {'deleted from' if clear else 'in all, in'} {cache_dir() / 'banks'}")


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # redirected on Windows, it is in cp1252, which has no λ
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = vars(build_parser().parse_args(argv))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"mgce: warning: {message}", file=sys.stderr)
            arguments.pop("command")(**arguments)
    except Exception as error:
        own = own_traceback(error)
        if not (own or isinstance(error, ValueError | OSError | MemoryError)):
            raise  # a fault of ours
        print(own or f"mgce: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("mgce: interrupted. With --out, the same command resumes the run.", file=sys.stderr)
        return 130
    return 0
