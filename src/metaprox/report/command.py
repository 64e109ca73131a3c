"""`metaprox report`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from metaprox.errors import MetaProxError
from metaprox.files import write_text
from metaprox.report import markup
from metaprox.report.runs import collect
from metaprox.report.sections import Section, arrange
from metaprox.report.tables import NOT_RUN, Table, paper_table, section_table

_MARKUPS = {".md": markup.markdown, ".tex": markup.latex}


def report(runs: Sequence[Path], out: Path) -> None:
    """Write the page `out` with FILE.md and FILE.tex beside it, or only the Markdown or LaTeX if `out` is one."""
    if out.suffix.lower() not in (".html", *_MARKUPS):
        raise MetaProxError(f"--out must end in .html, .md or .tex, and it is {out}.")
    groups, problems = collect(runs)
    if not groups:
        raise MetaProxError("\n".join([f"There is no finished run under {', '.join(map(str, runs))}.", *problems]))
    columns, others = arrange(groups)
    from_paper = [column for table in columns.values() for column in table if column.groups]
    tables = [paper_table(number, columns[number]) for number in columns if from_paper]
    _write([*tables, *map(section_table, others)], [*from_paper, *others], problems, out)


def report_table(number: int, runs: Path) -> None:
    """Print one of the paper's tables, and write its report in `runs`."""
    groups, problems = collect([runs])
    columns = arrange(groups)[0][number]
    table = paper_table(number, columns)
    print(f"\n{markup.terminal(table)}\n", flush=True)
    _write([table], [column for column in columns if column.groups], problems, runs / f"table{number}.html")


def _write(tables: list[Table], sections: list[Section], problems: list[str], out: Path) -> None:
    if out.suffix.lower() in _MARKUPS:
        texts = {out: _MARKUPS[out.suffix.lower()](tables, problems)}
    else:
        texts = {out.with_suffix(suffix): write(tables, problems) for suffix, write in _MARKUPS.items()}
        for path in texts:  # the user did not name these
            if path.exists() and markup.SIGNATURE.encode() not in path.read_bytes().partition(b"\n")[0]:
                raise MetaProxError(f"The report would replace {path}, which it did not write. Use another --out.")
        page, problems = _page(tables, sections, problems)
        texts = {out: page} | texts
    for path, text in texts.items():
        write_text(path, text)
    for problem in problems:
        print(f"left out: {markup.one_line(problem)}", file=sys.stderr)
    print(f"wrote {', '.join(map(str, texts))}")


def _page(tables: list[Table], sections: list[Section], problems: list[str]) -> tuple[str, list[str]]:
    """The page, and the problems with those of the figures added."""
    import jinja2

    from metaprox.report.figures import draw_figures

    pictures, undrawn = draw_figures(sections)
    problems = [*problems, *undrawn]
    template = jinja2.Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"), autoescape=True)
    count = sum(len(group.runs) for section in sections for group in section.groups)
    page = template.render(
        tables=tables, pictures=pictures, problems=problems, count=count, legend=markup.LEGEND, not_run=NOT_RUN
    )
    return page, problems
