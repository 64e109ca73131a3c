"""The paper's tables and other published figures, as `conf/tables.yaml` gives them."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

import yaml

from metaprox.config.recipes import CONF

Protocol = dict[str, Any]

_DEPARTURES = {"partial", "dirichlet", "split"}  # a protocol with one of these fits only a column that names it


@dataclass(frozen=True)
class Column:
    title: str
    protocol: Protocol
    experiment: str = ""

    def fits(self, protocol: Protocol) -> bool:
        return self.protocol.items() <= protocol.items() and protocol.keys() & _DEPARTURES <= self.protocol.keys()


@dataclass(frozen=True)
class PaperTable:
    title: str
    note: str
    columns: list[Column]
    rows: dict[str, list[str | None]]  # each method's published figures
    transductive: dict[str, list[str | None]] = field(default_factory=dict)  # where they are published apart
    backbone: str | None = None
    seeds: int = 1
    memory_gb: float = 0

    def column_of(self, protocol: Protocol, backbone: str) -> int | None:
        if self.backbone not in (None, backbone):
            return None
        return next((i for i, column in enumerate(self.columns) if column.fits(protocol)), None)


@cache
def _content() -> dict[str, Any]:
    return yaml.safe_load((CONF / "tables.yaml").read_text(encoding="utf-8"))


def _table(entry: dict[str, Any]) -> PaperTable:
    entry = entry | {"columns": [Column(**column) for column in entry["columns"]]}
    return PaperTable(**entry)


@cache
def tables() -> dict[int, PaperTable]:
    return {number: _table(entry) for number, entry in _content()["tables"].items()}


@cache
def benchmarks() -> list[PaperTable]:
    """Each method's score in its own paper, on benchmarks that are in none of the tables."""
    return [_table(entry) for entry in _content()["benchmarks"]]


def method_title(method: str) -> str:
    return _content()["methods"].get(method, method)


def data_title(source: str) -> str:
    """From the name of its class."""
    return _content()["data"].get(source, source)


def limits(protocol: Protocol) -> dict[str, str]:
    """The known limits on the score, by name."""
    return next((entry["rows"] for entry in _content()["limits"] if entry["protocol"].items() <= protocol.items()), {})
