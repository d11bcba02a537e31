"""report.html: a run on one page that needs no network. Its size is bounded, however many images there are."""

import base64
import os
import re
from collections.abc import Iterable, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
import numpy as np
from markupsafe import Markup
from PIL import ImageOps
from sklearn.manifold import TSNE

from mgce.bank.encode import prefetch
from mgce.curate import findings
from mgce.curate.trust import verdict
from mgce.data.images import UNREADABLE, ImageLike, read_image
from mgce.runs.caption import describe_setting
from mgce.runs.folder import Run
from mgce.viz.style import NEW, OLD

SIDE, THUMBNAILS, THUMBNAIL_BYTES = 112, 3000, 18_000_000  # pixels; in all; in all, as text
TYPICAL, DOUBTFUL, LISTED, CATEGORIES = 8, 4, 60, 2000  # the most that a sheet, a list and the page show
MAP_POINTS, MAP_GRID = 1200, (24, 15)
FILES = 200_000  # the most names that the page lists
MARK = r"<!--(\d+)-->"  # users' text is escaped, so it holds none


def render(
    run: Run, images: Sequence[ImageLike] | None, trust: dict[str, Any] | None = None, folder: Path | None = None
) -> str:
    """`images` are in the order of the run's assignments. A run on vectors has none, and shows their names.

    `folder` is where the page will lie. With it, the page still finds the originals after both have moved together.
    """
    table, everything = run.assignments, findings.categories(run)
    found, suspects = everything[:CATEGORIES], findings.suspect_labels(run)
    outliers, groups = np.flatnonzero(table.status == "outlier"), findings.groupings(run, found)

    # Thumbnails go round by round, so that every category has its first before any has its second.
    sheets = [[*c.typical[:1], *c.doubtful[:1], *c.typical[1:TYPICAL], *c.doubtful[1:DOUBTFUL]] for c in found]
    rounds = [[sheet[i] for sheet in sheets if i < len(sheet)] for i in range(TYPICAL + DOUBTFUL)]
    parts = [part[0] for group in groups for _, fine in group for part in fine[:TYPICAL]]
    wanted = [outliers[:LISTED], suspects.index[:LISTED], *rounds[:4], parts, *rounds[4:]]
    shown = list(dict.fromkeys(int(row) for rows in wanted for row in rows))[:THUMBNAILS]
    root = _root(images or [], table.path.tolist())

    def picture(row: int) -> Markup:
        """A mark for now: only the finished page tells how many thumbnails share its bytes."""
        return Markup("<!--{}-->").format(int(row)) if images else _name(table.path[row])

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(Path(__file__).with_name("report.html.j2").read_text(encoding="utf-8"))
    page = template.render(
        metrics=run.metrics,
        setting=describe_setting(run),
        trust=trust and trust | {"verdict": verdict(trust)},
        table=table,
        counts=table.status.value_counts().to_dict(),
        n_new=sum(c.is_new for c in everything),
        n_known=len(run.names["known"]),
        not_shown=len(everything) - len(found),
        found=found,
        groups=groups,
        suspects=suspects,
        outliers=outliers,
        junk=np.flatnonzero(table.status == "junk"),
        unreadable=table.path[table.status == "unreadable"].tolist(),
        points=_map(run, shown, bool(images)),
        shown=set(shown),
        picture=picture,
        has_pictures=bool(images),
        most={"typical": TYPICAL, "doubtful": DOUBTFUL, "listed": LISTED, "confidence": findings.DOUBTFUL},
        colours={"old": OLD, "new": NEW},
        paths=table.path.tolist(),
        files_each=max(FILES // (len(found) + 2), 1) if len(table) > FILES else FILES,
        roots=_addresses(root, folder),
    )
    # Every <img> has its own bytes, since JupyterLab runs no script that could copy them.
    marks = [int(row) for row in re.findall(MARK, page)]
    pictures = _thumbnails(images, list(dict.fromkeys(marks)), THUMBNAIL_BYTES / len(marks)) if images and marks else {}

    def tag(mark: re.Match[str]) -> str:
        if (row := int(mark[1])) not in pictures:
            return _name(table.path[row])
        return Markup('<img src="{0}" alt="" title="{1}" tabindex="-1">').format(pictures[row], table.path[row])

    return re.sub(MARK, tag, page)


def _name(path: str) -> Markup:
    return Markup('<span class="name">{}</span>').format(path)


def _root(images: Sequence[ImageLike], paths: list[str]) -> Path | None:
    """The folder that the paths start from, if they name files. Absolute paths start from their drive."""
    if not images or not isinstance(images[0], str | os.PathLike):
        return None
    file, path = Path(images[0]).absolute(), Path(paths[0])
    if path.is_absolute():
        return Path(path.anchor)
    return file.parents[len(path.parts) - 1] if path.parts and file.parts[-len(path.parts) :] == path.parts else None


def _addresses(root: Path | None, folder: Path | None) -> list[str]:
    """Where the page looks for an original, in turn."""
    if root is None:
        return []
    near = folder is not None and folder.absolute().drive == root.drive
    relative = [quote(os.fsencode(Path(os.path.relpath(root, folder)).as_posix())) + "/"] if near else []
    return [*relative, root.as_uri().removesuffix("/") + "/"]


def _thumbnails(images: Sequence[ImageLike], rows: list[int], most_bytes: float) -> dict[int, str]:
    def encode(row: int) -> str:
        try:
            picture = ImageOps.pad(read_image(images[row], at_least=SIDE), (SIDE, SIDE), color="#eee")
        except UNREADABLE:
            return ""
        for quality in (70, 40, 10):  # a noisy image must not take more than its share
            picture.save(buffer := BytesIO(), "WEBP", quality=quality, method=2, icc_profile=None, exif=b"", xmp=b"")
            if buffer.tell() * 4 / 3 <= most_bytes:
                return "data:image/webp;base64," + base64.b64encode(buffer.getvalue()).decode()
            picture = picture.resize((picture.width * 3 // 4,) * 2)
        return ""

    return {row: text for row, text in zip(rows, prefetch(encode, rows, 4, 16), strict=True) if text}


def _map(run: Run, rows: Iterable[int], pictures: bool) -> list[dict[str, Any]]:
    """A t-SNE map, in percent. The first image in each cell of a grid gets a thumbnail, and the others a dot."""
    x, category = findings.numbers(run)
    rows = list(rows)[:MAP_POINTS]
    if len(np.unique(x[rows], axis=0)) < 4:
        return []
    places = TSNE(perplexity=min(20, (len(rows) - 1) / 3), max_iter=500, random_state=0).fit_transform(x[rows])
    places = 0.03 + 0.94 * (places - places.min(0)) / np.maximum(np.ptp(places, axis=0), 1e-9)
    first = set(np.unique((places * MAP_GRID).astype(int), axis=0, return_index=True)[1].tolist())
    n_known = len(run.names["known"])
    return [
        {
            "row": row,
            "left": round(100 * float(left), 1),
            "top": round(100 * float(top), 1),
            "picture": pictures and i in first,
            "category": category[row],
            "kind": "outlier" if category[row] < 0 else "known" if category[row] < n_known else "new",
        }
        for i, (row, (left, top)) in enumerate(zip(rows, places, strict=True))
    ]
