"""A finished run in a few lines of text."""

from mgce.runs.caption import describe_setting
from mgce.runs.folder import Run


def summarise(run: Run) -> str:
    c, m = run.manifest, run.metrics
    lines = [
        f"{describe_setting(run)} · {m['seconds']:.0f} s",
        f"Experts: k = {', '.join(map(str, m['expert_k']))} found {', '.join(map(str, m['expert_concepts']))} concepts",
    ]
    if "all" in m:
        lines += [
            "",
            "Accuracy on the unlabelled training images",
            f"{'':16}   All    Old    New  Names  Categories",
        ]
        for title, prefix in [("before (frozen)", "frozen_"), ("after training", "")][: 2 if c["epochs"] else 1]:
            scores = (m[prefix + name] for name in ("all", "old", "new", "names"))
            cells = " ".join("     -" if score is None else f"{score:6.3f}" for score in scores)
            lines.append(f"{title:16}{cells}  {m[prefix + 'n_categories']:10}")
        lines.append("")
    if "test_all" in m:
        cells = ", ".join(
            f"{name} {x:.3f}" for name in ("All", "Old", "New") if (x := m[f"test_{name.lower()}"]) is not None
        )
        lines.append(f"Accuracy on the {m['n_test']:,} held-out images: {cells}")
    how = f"K = {c['n_categories']} was given" if m["n_categories_given"] else "K was estimated"
    truth = f"; there are {m['n_classes']}" if "n_classes" in m else ""
    lines.append(f"Found {m['n_categories']} categories ({how}{truth}) and {m['n_outliers']} outliers")
    return "\n".join(lines)
