"""All the sections, in order. One that fails is a finding, and the others go on."""

from collections.abc import Callable, Iterator, Sequence

from . import folders, machine, models, packages, plugins
from .finding import Finding, cause


def examine(names: Sequence[str] = (), data_dir: str | None = None) -> dict[str, list[Finding]]:
    """`names` are models to check besides the usual ones."""
    sections: dict[str, Callable[[], Iterator[Finding]]] = {
        "Versions": packages.required,
        "Extras": packages.optional,
        "Hardware": machine.hardware,
        "Caches": folders.caches,
        "Data": lambda: folders.mirror(data_dir),
        "Models": lambda: models.availability(names),
        "Plug-ins": plugins.health,
    }
    return {title: list(_guarded(section)) for title, section in sections.items()}


def _guarded(section: Callable[[], Iterator[Finding]]) -> Iterator[Finding]:
    try:
        yield from section()
    except (Exception, SystemExit) as error:
        remedy = "Mend the problems above first. If there are none, reinstall the package that the error names."
        yield Finding("not checked", cause(error), "problem", remedy)
