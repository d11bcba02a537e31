"""A finished run in a few lines of text."""

from mgce.runs.caption import describe_setting
from mgce.runs.folder import Run


def summarise(run: Run) -> str:
    settings, metrics = run.manifest, run.metrics
    ks = ", ".join(map(str, metrics["expert_k"]))
    counts = ", ".join(map(str, metrics["expert_concepts"]))
    lines = [
        f"{describe_setting(run)} · {metrics['seconds']:.0f} s",
        f"Experts: k = {ks} found {counts} concepts",
    ]
    if "all" in metrics:
        lines += [
            "",
            "Accuracy on the unlabelled training images",
            f"{'':16}   All    Old    New  Names  Categories",
        ]
        stages = {"before (frozen)": "frozen_"}
        if settings["epochs"]:
            stages["after training"] = ""
        for title, prefix in stages.items():
            scores = (metrics[prefix + name] for name in ("all", "old", "new", "names"))
            cells = " ".join("     -" if score is None else f"{score:6.3f}" for score in scores)
            lines.append(f"{title:16}{cells}  {metrics[prefix + 'n_categories']:10}")
        lines.append("")
    if "test_all" in metrics:
        held_out = {"All": metrics["test_all"], "Old": metrics["test_old"], "New": metrics["test_new"]}
        cells = ", ".join(f"{name} {score:.3f}" for name, score in held_out.items() if score is not None)
        lines.append(f"Accuracy on the {metrics['n_test']:,} held-out images: {cells}")
    how = f"K = {settings['n_categories']} was given" if metrics["n_categories_given"] else "K was estimated"
    truth = f"; there are {metrics['n_classes']}" if "n_classes" in metrics else ""
    lines.append(f"Found {metrics['n_categories']} categories ({how}{truth}) and {metrics['n_outliers']} outliers")
    return "\n".join(lines)
