from typing import Any

from metaprox.data.source import TaskSource
from metaprox.methods.base import Method


def fitted_curves_picture(source: TaskSource, method: Method) -> Any:
    return None
