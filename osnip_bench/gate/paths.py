"""Paths as a baseline holds them: relative to its folder, with forward slashes, and beginning with ./ or ../"""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ..data import prompt_sets, public_text
from ..data.hub import is_hub_name
from ..records.schema import PluginSpec, Record
from ..registry.arguments import unparse


def portable_path(text: str, folder: Path) -> str:
    """Give a path as seen from `folder`. Links are not followed, as they may lead elsewhere on another machine."""
    target, home = (Path(os.path.normpath(path.expanduser().absolute())) for path in (Path(text), folder))
    if target.parts[:2] != home.parts[:2] and len(home.parts) > 1:
        return target.as_posix()  # with only the root in common, the file does not move with the baseline
    relative = Path(os.path.relpath(target, home)).as_posix()
    return relative if relative.startswith("../") else f"./{relative}"


def local_path(text: str, folder: Path) -> str:
    """Undo `portable_path`. A name that is no path stays as it is."""
    return os.path.normpath(folder.absolute() / text) if text.startswith(("./", "../")) else text


def plugins_of(record: Record) -> dict[Any, PluginSpec]:
    """Give a record's defense, and then its attack or benchmark, by role."""
    roles = {"defense": record.spec.defense, "attack": record.spec.attack, "benchmark": record.spec.benchmark}
    return {role: plugin for role, plugin in roles.items() if plugin}


def chosen_options(record: Record, role: str) -> dict[str, Any]:
    """Give the options that were not at their defaults when the record was made."""
    return _chosen(plugins_of(record)[role])


def _chosen(plugin: PluginSpec) -> dict[str, Any]:
    return {name: value for name, value in plugin.options.items() if name in plugin.chosen}


def portable(record: Record, folder: Path) -> Record:
    """Copy a record, and make its paths start from `folder` in place of the working directory."""
    record = record.model_copy(update={"samples": []}).model_copy(deep=True)
    model, data = record.spec.model, record.spec.data
    if os.path.isdir(os.path.expanduser(model["name"])):  # noqa: PTH111, PTH112
        model["name"] = portable_path(model["name"], folder)
    for field in file_fields(record):
        data[field] = portable_path(data[field], folder)
    if reader_file(record):
        data["reader"] = portable_path(data["reader"], folder)
    for role, plugin in plugins_of(record).items():
        label = _make_portable(plugin, record.contents.get(role, {}), folder)
        setattr(record.labels, "defense" if role == "defense" else "task", label)
    record.scores = {_make_portable(score.scorer, score.contents, folder): score for score in record.scores.values()}
    return record


def _make_portable(plugin: PluginSpec, hashed: Collection[str], folder: Path) -> str:
    """Change the paths in a plug-in's spec, and return its new label."""
    if ".py:" in plugin.name:
        plugin.name = portable_path(plugin.name, folder)
    for name, value in list(plugin.options.items()):
        if _is_path(value, name in hashed):
            if name in plugin.chosen:
                plugin.options[name] = portable_path(value, folder)
            else:  # a default, such as a file inside the installed package, which the plug-in finds by itself
                del plugin.options[name]
    return unparse(plugin.name, _chosen(plugin))


def file_fields(record: Record) -> list[str]:
    """List the fields of the spec's data that name a file."""
    data = record.spec.data
    built_in = {"name": prompt_sets.NAMES, "public_data": public_text.NAMES, "stopwords": ("auto", "english")}
    fields = [field for field, names in built_in.items() if field in data and data[field] not in names]
    fields = [field for field in fields if not is_hub_name(data[field])]
    if record.spec.benchmark:  # its data's name may be that of a dataset
        return [field for field in fields if os.path.isfile(os.path.expanduser(data[field]))]  # noqa: PTH111, PTH113
    return [field for field in fields if not data[field].startswith("nltk:")]


def reader_file(record: Record) -> str | None:
    """Give the file of `--reader FILE.py:NAME`, if the record has one."""
    file, separator, _ = record.spec.data.get("reader", "").rpartition(".py:")
    return f"{file}.py" if separator else None


def local_options(plugin: PluginSpec, hashed: Collection[str], folder: Path) -> dict[str, Any]:
    """Give the options that a baseline chose, as the plug-in takes them. `hashed` are those of its fingerprint."""
    options = _chosen(plugin)
    for name, value in options.items():
        path = local_path(value, folder) if isinstance(value, str) else value
        if path != value and (name in hashed or _is_path(path, True)):
            options[name] = path
    return options


def _is_path(value: Any, fingerprinted: bool) -> bool:
    """A plain word, such as metric=cosine, is no path even if a file has that name, unless the plug-in hashes it."""
    if not isinstance(value, str) or not (fingerprinted or re.search(r"\w[./\\]\w|^\.+/\w", value)):
        return False
    return os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111 (pathlib raises on long or odd text)
