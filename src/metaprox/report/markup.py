"""Tables as Markdown, LaTeX and terminal text. Whatever a cell holds stays text."""

import re
from collections.abc import Callable, Iterator, Sequence

from metaprox.report.tables import Cell, Table

SIGNATURE = "Written by metaprox report"
LEGEND = (
    "Scores are means over seeds, with Student's 95% interval. The best mean of a protocol is in bold. "
    "The difference from MetaProx is paired on the same test episodes, with an interval over both tasks and seeds. "
    "Training time is the mean for one run, validation included."
)
_SHRINK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after \\ they would be its arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "–": "--", "†": r"$^\dagger$"}
    | {"±": r"$\pm$", "−": "$-$", "×": r"$\times$"}
)


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&$~#@]|_(?![^\W_])|(?<![^\W_])_|:(?=//)", r"\\\g<0>", one_line(text))


def _latex_text(text: str) -> str:
    return one_line(text).translate(_LATEX)


def _with_details(tables: Sequence[Table], level: int = 2) -> Iterator[tuple[Table, int]]:
    for table in tables:
        yield table, level
        yield from _with_details(table.details, level + 1)


def _grid(table: Table, write: Callable[[Cell], str]) -> list[list[str]]:
    return [[write(cell) for cell in row] for row in [list(map(Cell, table.header)), *table.rows, *table.references]]


def markdown(tables: Sequence[Table], problems: Sequence[str]) -> str:
    def write(cell: Cell) -> str:
        text = f"**{_markdown_text(cell.text)}**" if cell.best else _markdown_text(cell.text)
        return f"{text}<br><sub>{_markdown_text(cell.aside)}</sub>" if cell.aside else text

    blocks = [f"<!-- {SIGNATURE} -->\n# Results", LEGEND]
    for table, level in _with_details(tables):
        blocks.append(f"{'#' * level} {_markdown_text(table.title)}")
        if table.rows:
            header, *rows = _grid(table, write)
            rule = ["---"] + ["---:"] * (len(header) - 1)
            blocks.append("\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows]))
        blocks.append(_markdown_text(" ".join(table.notes)))
    if problems:
        blocks += ["## Left out", "\n".join(f"- {_markdown_text(problem)}" for problem in problems)]
    return "\n\n".join(blocks) + "\n"


def latex(tables: Sequence[Table], problems: Sequence[str]) -> str:
    def write(cell: Cell) -> str:
        text = rf"\textbf{{{_latex_text(cell.text)}}}" if cell.best else _latex_text(cell.text)
        return rf"\shortstack[r]{{{text}\\ \scriptsize {_latex_text(cell.aside)}}}" if cell.aside else text

    lines = [f"% {SIGNATURE}. Needs \\usepackage{{booktabs,graphicx}}.", f"% {LEGEND}"]
    lines += [f"% Left out: {one_line(problem)}" for problem in problems]
    for table, _ in _with_details(tables):
        if not table.rows:
            continue
        header, *rows = (" & ".join(row) + r" \\" for row in _grid(table, write))
        if table.references:
            rows.insert(len(table.rows), r"\midrule")
        caption = _latex_text(" ".join([re.sub(r"^Table \d+: ", "", table.title) + ".", *table.notes]))
        lines += ["", r"\begin{table}[!htbp]", r"\centering", rf"\caption{{{caption}}}"]
        lines += [_SHRINK_TO_FIT, rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}"]
        lines += [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        lines += [r"\end{tabular}}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def terminal(table: Table) -> str:
    """Aligned columns, with a row's asides on the line below it."""
    texts, asides = _grid(table, lambda cell: one_line(cell.text)), _grid(table, lambda cell: one_line(cell.aside))
    rows = [row for pair in zip(texts, asides, strict=True) for row in pair if any(row)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([table.title, *lines, *map(one_line, table.notes)])
