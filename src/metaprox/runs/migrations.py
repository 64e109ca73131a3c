"""Reading run folders of earlier formats. Each step changes what was read, and never the folder."""

import copy
from collections.abc import Callable
from typing import Any

Content = dict[str, Any]

_RENAMED = {
    "metaprox.data.table.Table": "metaprox.data.Table",
    "metaprox.data.imagefolder.ImageFolder": "metaprox.data.ImageFolder",
}


def rename_parts(config: Content) -> Content:
    """Today's names for the classes of format 1. Users' own files may hold those too."""
    data = config.get("data")
    if isinstance(data, dict) and str(data.get("class_path")) in _RENAMED:
        return config | {"data": data | {"class_path": _RENAMED[data["class_path"]]}}
    return config


# How a run of format 1 ran, if it is older than one of these options.
_LATER_OPTIONS: dict[str, Content] = {
    "metaprox.nn.backbones.MLP": {"activation": None},
    "metaprox.nn.backbones.Conv3": {"dropout": None},
    "metaprox.nn.backbones.Conv4": {"final_relu": True, "moments": None},
    "metaprox.nn.backbones.ResNet12": {"moments": None},
    "metaprox.methods.protonet.ProtoNet": {"normalise": False},
}
_LATER_PRETRAINING = {
    **{"optimizer": "sgd", "schedule": "cosine", "mixup": 0.0, "turned": 0.0, "small_until": 0.8},
    **dict.fromkeys(("cosine_scale", "crop", "small_size")),
}


def _fill(section: Any, values: Content) -> None:
    if isinstance(section, dict):
        section |= {name: value for name, value in values.items() if name not in section}


def _fill_later_options(config: Content) -> Content:
    config = copy.deepcopy(config)
    _fill(config, dict.fromkeys(("ckpt_path", "optimizer", "lr_scheduler")))
    _fill(config.get("pretrain"), _LATER_PRETRAINING)
    for node in config["model"].values() if isinstance(config["model"], dict) else ():
        if isinstance(node, dict):
            _fill(node.get("init_args"), _LATER_OPTIONS.get(str(node.get("class_path")), {}))
    return config


def _keep_image_rules(config: Content) -> Content:
    """Format 1 cropped every image, read 16-bit files at full range, and had one way to pool a network's tokens."""
    data = config["data"] if isinstance(config["data"], dict) else {}
    options = data.get("init_args") or {}
    if {"frozen", "backbone"} <= options.keys() or str(data.get("class_path")).endswith(".MiniImageNet"):
        _fill(options, {"legacy": True})
    if options.get("backbone") and not options.get("frozen", True):
        backbone = config["model"]["backbone"]
        if backbone["class_path"].endswith(".ImageBackbone"):
            _fill(backbone.get("init_args"), {"legacy": True})
    return config


def _keep_table_columns(config: Content) -> Content:
    """Format 1 left no column out, and a run's weights depend on which it took."""
    if isinstance(config["data"], dict) and config["data"].get("class_path") == "metaprox.data.Table":
        _fill(config["data"].get("init_args"), {"sheet": None, "legacy": True, "horizon": None, "folds": 0})
    return config


def migrate_schema(schema: Content, config: Content) -> Content:
    """The schema in an `inference.json` of format 1 lacks what follows."""
    options = config["data"].get("init_args", {})
    left_out = dict.fromkeys(options.get("ignore") or (), "as asked")
    return {"left_out": left_out, "decimal": options.get("decimal"), "case_counts": True} | schema


def _config_1_to_2(config: Content) -> Content:
    return _keep_table_columns(_keep_image_rules(_fill_later_options(rename_parts(config))))


_CONFIG_STEPS: dict[int, Callable[[Content], Content]] = {1: _config_1_to_2}
FORMAT_VERSION = 2


def migrate_config(config: Content, version: int) -> Content:
    for step in range(version, FORMAT_VERSION):
        config = _CONFIG_STEPS[step](config)
    return config
