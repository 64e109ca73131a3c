"""Sorting groups of runs by their protocol, into the columns of published tables or into tables of their own."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from metaprox.report import paper, titles
from metaprox.report.groups import Group
from metaprox.report.labels import Label, label_groups


@dataclass
class Section:
    """Groups that were tested on the same kind of task: one column of a sheet."""

    title: str
    heading: str  # of its column
    protocol: paper.Protocol
    groups: list[Group]
    labels: dict[Group, Label]
    common: Label  # the changes to the shipped recipes that every group has
    published: dict[str, str] = field(default_factory=dict)  # by method
    published_transductive: dict[str, str] = field(default_factory=dict)

    def name(self, group: Group) -> str:
        return f"{group.title} ({', '.join(self.labels[group])})" if self.labels[group] else group.title

    def side(self, transductive: bool) -> "Section":
        """Its inductive or its transductive groups. Only those of one side are ranked or compared."""
        groups = [group for group in self.groups if group.result["transductive"] == transductive]
        if not transductive:
            return replace(self, groups=groups)
        return replace(self, title=f"{self.title}, transductive", groups=groups, published=self.published_transductive)

    def baseline(self, method: str) -> Group:
        """The one row that the others are compared with: the least changed of this method's, or else of all."""

        def oddness(row: Group) -> tuple[int, ...]:
            alike = [other for other in self.groups if other.protocol == row.protocol]
            changes = sum("=" in part for part in self.labels[row])
            tuned_alike = sum(other.tuned == row.tuned for other in alike)
            is_other = row.method not in (method, f"{method}_pool")
            return is_other, -len(alike), changes, -tuned_alike, row.tuned, -len(row.runs)

        return min(self.groups, key=oddness)


@dataclass
class Sheet:
    """Sections that differ only in the size or kind of their tasks, side by side."""

    subject: str
    columns: list[Section]
    printed: paper.PaperTable | None = None
    number: int | None = None  # in the paper

    @property
    def filled(self) -> list[Section]:
        return [column for column in self.columns if column.groups]


def arrange(groups: Sequence[Group]) -> list[Sheet]:
    """The paper's tables, those of other benchmarks with published figures, and a sheet for each other protocol."""
    sheets = [_published_sheet(table, groups, number) for number, table in paper.tables().items()]
    benchmarks = [_published_sheet(table, groups) for table in paper.benchmarks()]
    tested = {_classes(column.protocol) for sheet in benchmarks for column in sheet.filled}
    sheets += [sheet for sheet in benchmarks if _classes(sheet.columns[0].protocol) in tested]
    placed = {group for sheet in sheets for column in sheet.columns for group in column.groups}
    families = defaultdict(list)
    for group in groups:
        if group not in placed:
            facts = {name: value for name, value in titles.facts(group).items() if name not in titles.SIZES}
            families[json.dumps([titles.origin(group), group.result["metric"], facts], sort_keys=True)].append(group)
    others = [group for family in families.values() for group in family]
    return [*sheets, *(_own_sheet(families[key], others) for key in sorted(families))]


def _classes(protocol: paper.Protocol) -> tuple[str, str | None]:
    return protocol["data"], protocol.get("split")


def _published_sheet(table: paper.PaperTable, groups: Sequence[Group], number: int | None = None) -> Sheet:
    usual = [group for group in groups if not (group.lender or group.trained_on)]
    members = [
        [group for group in usual if table.column_of(group.protocol, group.backbone) == index]
        for index in range(len(table.columns))
    ]
    labels, common = label_groups(members)
    columns = []
    for index, column in enumerate(table.columns):
        figures = (
            {method: figure for method, row in rows.items() if (figure := row[index])}
            for rows in (table.rows, table.transductive or table.rows)
        )
        title = column.title if number else f"{table.title} {column.title}"
        ordered = _in_order(members[index], list(table.rows), labels)
        columns.append(Section(title, column.title, column.protocol, ordered, labels, common, *figures))
    return Sheet(table.title, columns, table, number)


def _own_sheet(family: list[Group], others: list[Group]) -> Sheet:
    by_size = defaultdict(list)
    for group in sorted(family, key=lambda group: [group.protocol.get(name, 0) for name in titles.SIZES]):
        by_size[titles.size(group.protocol)].append(group)
    labels, common = label_groups(list(by_size.values()))
    data, rest = titles.subject(family, others)
    columns = [
        Section(f"{data} {size}{rest}", size, groups[0].protocol, _in_order(groups, [], labels), labels, common)
        for size, groups in by_size.items()
    ]
    return Sheet(data + rest, columns)


def _in_order(groups: list[Group], papers_order: list[str], labels: dict[Group, Label]) -> list[Group]:
    def position(group: Group) -> tuple[bool, int, str, bool, Label]:
        row = papers_order.index(group.method) if group.method in papers_order else len(papers_order)
        return group.method == "metaprox", row, group.method, group.tuned, labels[group]

    return sorted(groups, key=position)
