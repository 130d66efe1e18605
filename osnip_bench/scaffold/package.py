"""From a name to the files of an installable package."""

import builtins
import keyword
import re
import shlex
from dataclasses import dataclass
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template

from .._internal.errors import InputError
from .._internal.storage import write_text
from ..registry.entry_points import ROLES, Role, installed, owner

LONGEST_NAME = 40
_NAME = re.compile(r"[a-z][a-z0-9]*(?:[-_][a-z0-9]+)*")
_RUNS = {
    "defense": "--suite quick --defense",
    "attack": "--defense gaussian --limit 20 --attack",
    "benchmark": "--defense gaussian --benchmark",
    "scorer": "--defense drop --limit 20 --scorer",
}


@dataclass(frozen=True)
class Package:
    role: Role
    name: str
    kind: str = "embedding"
    """What a defense sends."""

    @property
    def module(self) -> str:
        """Name the module. With the prefix, neither the package's folder nor one such as `json` can hide it."""
        return f"osnip_bench_{self.name.replace('-', '_')}"

    def commands(self, folder: Path) -> list[str]:
        """List the commands that install, run and test it. pip takes a path without ./ for a package's name."""
        place = shlex.quote(str(folder) if folder.is_absolute() or folder == Path() else f"./{folder}")
        return [f"pip install -e {place}", f"osnip-bench run {_RUNS[self.role]} {self.name}", f"pytest {place}"]

    def write(self, folder: Path) -> list[str]:
        """Write the package, and return its files' paths within `folder`."""
        self._require_free_name()
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} exists and is not an empty folder. Choose another name, or give --out.")
        source = _template(f"{self.kind}_defense.py" if self.role == "defense" else f"{self.role}.py")
        templates = {
            f"src/{self.module}/__init__.py": source,
            f"tests/test_{self.module}.py": _template("test.py"),
            "pyproject.toml": _template("pyproject.toml"),
            "README.md": _template("README.md"),
        }
        fields = {
            "name": self.name,
            "role": self.role,
            "module": self.module,
            "distribution": self.module.replace("_", "-"),
            "rate": f"{self.name.replace('-', '_')}_words",
            "cls": self._class_name(source),
            "commands": "\n".join(self.commands(Path())),
        }
        for path, template in templates.items():
            write_text(folder / path, Template(template).substitute(fields))
        return list(templates)

    def _require_free_name(self) -> None:
        name = self.name
        if not _NAME.fullmatch(name) or len(name) > LONGEST_NAME:
            raise InputError(
                f"'{name}' cannot name a plug-in. Begin with a letter, and use up to {LONGEST_NAME} lower-case "
                "letters and digits, with - or _ between words, as in my-noise."
            )
        if name in ("auto", "osnip-bench", "osnip_bench"):
            raise InputError(f"osnip-bench uses the name '{name}' itself. Choose another.")
        for role in ROLES:
            for point in installed(role).get(name, []):
                raise InputError(f"The name '{name}' is taken by the {role} from {owner(point)}. Choose another.")
        if find_spec(self.module):
            raise InputError(f"The name '{name}' is taken by the installed module {self.module}. Choose another.")

    def _class_name(self, source: str) -> str:
        name = "".join(word.capitalize() for word in re.split("[-_]", self.name))
        imported = re.search(rf"^from .* import .*\b{name}\b", source, re.MULTILINE)
        unfit = imported or keyword.iskeyword(name) or hasattr(builtins, name) or len(name) == 1
        return f"{name}Plugin" if unfit else name


def _template(name: str) -> str:
    return (files(__package__) / "templates" / f"{name}.tmpl").read_text(encoding="utf-8")
