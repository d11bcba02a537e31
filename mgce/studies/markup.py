"""A table of text, as Markdown and as LaTeX. Whatever a user has named stays text in both."""

import re
import unicodedata
from collections.abc import Callable, Iterator

import pandas as pd


class Bold(str):
    """A cell to stress."""


class Heading(str):
    """The name of a row that has no cells, and stands over the rows below it."""


_SIGNS = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", "`": r"\textasciigrave{}",
    "±": r"$\pm$", "·": r"$\cdot$", "×": r"$\times$", "−": "$-$", "≤": r"$\le$", "≥": r"$\ge$", "≈": r"$\approx$",
    "→": r"$\to$", "∞": r"$\infty$", "†": r"\dag{}", "°": r"$^\circ$", "–": "--", "—": "---", "’": "'", "‘": "`",
    "“": "``", "”": "''", "ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "ł": r"\l{}", "Ł": r"\L{}",
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
}  # fmt: skip
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"  # those that LaTeX has
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)


def markdown_text(text: object) -> str:
    return re.sub(r"([\\|<>*_`\[\]$&~])", r"\\\1", " ".join(str(text).split()))


def latex_text(text: object) -> str:
    """It compiles with pdflatex and no package. A letter that this cannot print stands as its number, as in U+4E2D."""
    letters = unicodedata.normalize("NFC", " ".join(str(text).split()))
    return "".join(map(_latex_letter, letters))


def _latex_letter(letter: str) -> str:
    if letter in _SIGNS or " " <= letter <= "~":
        return _SIGNS.get(letter, letter)
    if letter in _GREEK:
        name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
        return f"$\\{name.lower() if letter.islower() else name.title()}$"
    plain = unicodedata.normalize("NFKD", letter)  # é is e and its accent, and ² is 2
    if len(plain) == 2 and plain[0].isascii() and plain[1] in _ACCENTS:
        return f"\\{_ACCENTS[plain[1]]}{{{_latex_letter(plain[0])}}}"
    return latex_text(plain) if len(plain) == 1 and plain != letter else f"(U+{ord(letter):04X})"


def as_markdown(cells: pd.DataFrame) -> str:
    head = [markdown_text(text) for text in (cells.index.name or "", *(" ".join(column) for column in cells.columns))]
    lines = [f"| {' | '.join(row)} |" for row in (head, *_rows(cells, markdown_text, "**{}**", "*{}*"))]
    return "\n".join([lines[0], "|---|" + "--:|" * cells.shape[1], *lines[1:]]) + "\n"


def as_latex(cells: pd.DataFrame) -> str:
    """A tabular environment. It needs the package booktabs."""
    groups = cells.columns.get_level_values(0).value_counts(sort=False)
    top = "".join(rf" & \multicolumn{{{width}}}{{c}}{{{latex_text(name)}}}" for name, width in groups.items())
    head = [latex_text(text) for text in (cells.index.name or "", *cells.columns.get_level_values(1))]
    rows = _rows(cells, latex_text, r"\textbf{{{}}}", r"\addlinespace\emph{{{}}}")
    names, *body = (" & ".join(row) + r" \\" for row in (head, *rows))
    begin = rf"\begin{{tabular}}{{l{'r' * cells.shape[1]}}}"
    return "\n".join([begin, r"\toprule", top + r" \\", names, r"\midrule", *body, r"\bottomrule", "\\end{tabular}\n"])


def _rows(cells: pd.DataFrame, escape: Callable[[object], str], bold: str, heading: str) -> Iterator[list[str]]:
    forms: dict[type, str] = {Bold: bold, Heading: heading}
    for row in cells.itertuples():
        yield [forms.get(type(text), "{}").format(escape(text)) for text in row]
