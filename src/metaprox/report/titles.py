"""Naming a table by the data that its runs were tested on, and by what sets it apart from the other tables."""

from collections.abc import Sequence
from typing import Any

from metaprox.report import paper
from metaprox.report.groups import Group

SIZES = ("ways", "shots")
_LAST_RESORTS = {"experiment", "fingerprint"}
_SPLITS = {"lake": "Lake's split", "random": "random split"}


def size(protocol: paper.Protocol) -> str:
    return " ".join(f"{protocol[name]}-{name.removesuffix('s')}" for name in SIZES if name in protocol)


def facts(group: Group) -> dict[str, Any]:
    return group.protocol | {"experiment": group.benchmark}


def origin(group: Group) -> list[str]:
    """The name of the test data, then what no reader should miss about the test or the network."""
    protocol = group.protocol
    parts = [
        group.data,
        "split" in protocol and _SPLITS.get(protocol["split"], f"split {protocol['split']}"),
        "dirichlet" in protocol and f"unbalanced queries (Dirichlet {protocol['dirichlet']:g})",
        "partial" in protocol and "a partial copy",
        group.trained_on and f"trained on {group.trained_on}",
        group.lender and f"on the {group.backbone} of {group.lender}",
    ]
    return [part for part in parts if part]


def subject(family: Sequence[Group], groups: Sequence[Group]) -> tuple[str, str]:
    """The data's name, and what follows it. `groups` are all those that are in no published table."""
    first, sizes = family[0], {size(group.protocol) for group in family}
    data, *parts = origin(first)
    rivals = [facts(group) for group in groups if origin(group) == origin(first) and group not in family]
    if not parts:
        tables = [*paper.tables().values(), *paper.benchmarks()]
        rivals += [column.protocol for table in tables for column in table.columns]
    rivals = [rival for rival in rivals if rival["data"] == first.protocol["data"] and size(rival) in sizes]
    if not first.lender and len(first.input_shape) == 3 and len({group.backbone for group in family}) == 1:
        parts.insert(0, first.backbone)
    return data, "".join(f", {part}" for part in [*parts, *_telling(facts(first), rivals)])


def _telling(own: dict[str, Any], rivals: list[dict[str, Any]]) -> list[str]:
    """A few of its own facts that tell it from each rival."""
    differences = [{name for name in own.keys() - SIZES if rival.get(name, own[name]) != own[name]} for rival in rivals]
    chosen: set[str] = set()
    for names in sorted((names - _LAST_RESORTS or names for names in differences), key=len):
        if not chosen & names:
            chosen |= names
    return [f"{name} {value}" for name, value in own.items() if name in chosen]
