"""report.html: a run on one page that needs no network. Its size is bounded, however many images there are.

People send the page to others, so it holds no absolute path.
"""

import base64
import json
import os
import re
from collections.abc import Sequence
from io import BytesIO
from itertools import chain
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np
import pandas as pd
from jinja2 import StrictUndefined, Template
from markupsafe import Markup

from mgce.bank.fill import prefetch
from mgce.curate import findings
from mgce.curate.findings import verdict
from mgce.data.images import ImageLike
from mgce.data.names import as_text
from mgce.runs.caption import describe_setting
from mgce.runs.folder import REPORT, TRUST, Run, write_whole
from mgce.runs.rounds import number_of
from mgce.viz.sheets import thumbnail, tsne_map
from mgce.viz.style import NEW, OLD

SIDE = 112  # pixels of a thumbnail
THUMBNAILS, THUMBNAIL_BYTES = 3000, 18_000_000  # the most on the page
TYPICAL, DOUBTFUL = 8, 4  # images on a category's sheet
LISTED = 60  # outliers, and labels that look wrong
CATEGORIES = 2000
MAP_POINTS, MAP_GRID = 1200, (24, 15)
FILES = 200_000  # the most names that the page lists
MARK = r"<!--(\d+)-->"  # where a row's picture goes. Users' text is escaped, so it holds none


def write_report(run: Run, images: Sequence[ImageLike], folder: Path) -> None:
    """`images` are in the order of the run's assignments. A run on vectors has none, and shows their names."""
    table, everything = run.assignments, findings.categories(run)
    found, suspects = everything[:CATEGORIES], findings.suspect_labels(run)
    outliers = np.flatnonzero(table.status == "outlier")
    groups = findings.groupings(run, found)
    trust = json.loads((folder / TRUST).read_bytes()) if (folder / TRUST).exists() else None
    paths, root = _short_paths(images, table.path.tolist())
    shown = _rows_to_show(found, groups, [*outliers[:LISTED], *suspects.index[:LISTED]])

    text = Path(__file__).with_name("report.html.j2").read_text(encoding="utf-8")
    template = Template(text, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    page = template.render(
        metrics=run.metrics,
        round=number_of(run),
        of_vectors=run.manifest["input"] == "vectors",
        setting=describe_setting(run),
        trust=trust and trust | {"verdict": verdict(trust)},
        table=table,
        paths=paths,
        rows_by_status=table.groupby("status").indices,
        n_new=sum(c.is_new for c in everything),
        n_known=len(run.names["known"]),
        not_shown=len(everything) - len(found),
        found=found,
        groups=groups,
        suspects=suspects,
        points=_map(run, shown[:MAP_POINTS]),
        shown=set(shown),
        picture=lambda row: Markup("<!--{}-->").format(int(row)),
        has_pictures=bool(images),
        most={"typical": TYPICAL, "doubtful": DOUBTFUL, "listed": LISTED, "confidence": findings.DOUBTFUL_BELOW},
        colours={"old": OLD, "new": NEW},
        files_each=max(FILES // (len(found) + 2), 1) if len(table) > FILES else FILES,
        address=_address(root, folder),
        unquote=unquote,
    )
    page = _with_pictures(page, images, paths, np.flatnonzero(run.readable).tolist())
    write_whole(folder / REPORT, lambda path: path.write_text(as_text(page), encoding="utf-8", errors="replace"))


def _rows_to_show(found: list[findings.Category], groups: findings.Groupings, listed: list[int]) -> list[int]:
    """Those that get a thumbnail. The sheets take turns, so that every category has its first before any has two."""
    sheets = [[*c.typical[:1], *c.doubtful[:1], *c.typical[1:TYPICAL], *c.doubtful[1:DOUBTFUL]] for c in found]
    turns = [[sheet[i] for sheet in sheets if i < len(sheet)] for i in range(TYPICAL + DOUBTFUL)]
    fine_covers = [part[0] for group in groups for _, parts in group for part in parts[:TYPICAL]]
    by_priority = chain(listed, *turns[:4], fine_covers, *turns[4:])
    return list(dict.fromkeys(map(int, by_priority)))[:THUMBNAILS]


def _with_pictures(page: str, images: Sequence[ImageLike], paths: list[str], readable: list[int]) -> str:
    """Every <img> has its own bytes, since JupyterLab runs no script that could copy them.

    Spare thumbnails stand in for the originals that a browser cannot reach or cannot show.
    """
    used = {int(row) for row in re.findall(MARK, page)}
    room = max(THUMBNAILS - len(used), 0) if images else 0
    spare = [row for row in readable if row not in used][:room]
    page = page.replace("<!--spare-->", "".join(f"<!--{row}-->" for row in spare))
    rows = sorted(used) + spare if images else []
    share = THUMBNAIL_BYTES / max(len(re.findall(MARK, page)), 1)
    encoded = prefetch(lambda row: _webp(images[row], share), rows, threads=4, ahead=16)
    pictures = dict(zip(rows, encoded, strict=True))

    def tag(mark: re.Match[str]) -> str:
        row = int(mark[1])
        if not pictures.get(row):
            return Markup('<span class="name">{}</span>').format(paths[row])
        return Markup('<img src="{}" alt="" title="{}" tabindex="-1">').format(pictures[row], paths[row])

    return re.sub(MARK, tag, page)


def _webp(image: ImageLike, most_bytes: float) -> str:
    """As a data URL, or empty. A noisy image must not take more than its share of the page."""
    picture = thumbnail(image, SIDE, pad="#eee")
    if picture is None:
        return ""
    for quality in (70, 40, 10):
        buffer = BytesIO()
        picture.save(buffer, "WEBP", quality=quality, method=2)
        text = base64.b64encode(buffer.getvalue()).decode()
        if len(text) <= most_bytes:
            return f"data:image/webp;base64,{text}"
        picture = picture.resize((picture.width * 3 // 4,) * 2)
    return ""


def _short_paths(images: Sequence[ImageLike], paths: list[str]) -> tuple[list[str], Path | None]:
    """What the page calls the images, and the folder that those names start from, if they name files."""
    if any(Path(path).is_absolute() for path in paths):
        files = [Path(path).absolute() for path in paths]
        if root := _common_folder([file.parent for file in files]):
            return [file.relative_to(root).as_posix() for file in files], root
        return [f"{row}: {file.name}" for row, file in enumerate(files)], None
    if not images or not isinstance(images[0], str | os.PathLike):
        return paths, None
    file = Path(images[0]).absolute()
    parts = Path(paths[0]).parts
    if not parts or file.parts[-len(parts) :] != parts:  # the path is no end of the file's own
        return paths, None
    return paths, file.parents[len(parts) - 1]


def _address(root: Path | None, folder: Path) -> str | None:
    """From the page to the originals."""
    if root is None or not _common_folder([root.resolve(), folder.resolve()]):
        return None
    return quote(os.fsencode(Path(os.path.relpath(root.resolve(), folder.resolve())).as_posix())) + "/"


def _common_folder(folders: list[Path]) -> Path | None:
    """None if it is so near the top of the disk that a path from there would be as good as absolute."""
    if len({folder.anchor for folder in folders}) > 1:
        return None
    common = Path(os.path.commonpath(folders))
    return None if common == common.parent or common in Path.home().parents else common


def _map(run: Run, rows: list[int]) -> list[dict]:
    """A t-SNE map, in percent. The first image in each cell of a grid gets a thumbnail, and the others a dot."""
    if not rows:
        return []
    places = 0.03 + 0.94 * tsne_map(findings.vectors_of(run)[rows])
    points = pd.DataFrame((100 * places.astype(float)).round(1), columns=["left", "top"])
    is_first = ~pd.DataFrame((places * MAP_GRID).astype(int)).duplicated()
    numbers = findings.numbers_of(run)[rows]
    kind = np.select([numbers < 0, numbers < len(run.names["known"])], ["outlier", "known"], "new")
    return points.assign(row=rows, is_first=is_first, category=numbers, kind=kind).to_dict("records")
