"""A verdict as JUnit XML, with a test case for each cell."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from .._internal.printable import printable
from .verdict import Verdict, contexts, figures, sentences, title


def as_junit(verdict: Verdict) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=_legal(f"osnip-bench check {verdict.path}"))
    _, own = contexts([cell.expected for cell in verdict.cells])
    for cell, context in zip(verdict.cells, own, strict=True):
        case = SubElement(suite, "testcase", classname="osnip-bench", name=_legal(title(cell.expected, context)))
        lines = {
            reading: "{} {}: expected {}, measured {}, tolerance {}.".format(
                reading.name, reading.result, *figures(reading)
            )
            for reading in cell.readings
        }
        if not cell.passed:
            reasons = sentences(cell) or [line for reading, line in lines.items() if not reading.passed]
            failure = SubElement(case, "failure", type=cell.result, message=_legal(" ".join(reasons)))
            failure.text = "\n".join(map(_legal, [*sentences(cell), *lines.values()]))
        elif not cell.readings:
            SubElement(case, "skipped", message="Not applicable, as in the baseline.")
        else:
            SubElement(case, "system-out").text = "\n".join(map(_legal, [*lines.values(), *cell.mentions]))
    if not verdict.compared:
        case = SubElement(suite, "testcase", classname="osnip-bench", name="baseline")
        SubElement(case, "failure", type="null", message="The baseline has nothing to compare.")
    for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(list(suite.iter(tag)))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _legal(text: str) -> str:
    """XML cannot hold some characters, even as references, so they are written as escapes."""
    return printable(text).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")
