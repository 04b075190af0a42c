"""Renders a report as JUnit XML, with one test case for each top-level section."""

from collections import Counter
from io import StringIO
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from rich.console import Console

from driftprint.analysis.diff.results import DiffResult
from driftprint.cli.report.model import Report, ResultList, Section
from driftprint.cli.report.terminal import print_report
from driftprint.model.text import escape_nonprintable

_ELEMENT_BY_RESULT = {DiffResult.FAIL: "failure", DiffResult.INCONCLUSIVE: "error"}


def render_junit(report: Report) -> str:
    sections = [block for block in report.blocks if isinstance(block, Section)]
    result_counts = Counter(section.result for section in sections)
    attributes = {
        "name": f"driftprint {report.command}",
        "tests": str(len(sections)),
        "failures": str(result_counts[DiffResult.FAIL]),
        "errors": str(result_counts[DiffResult.INCONCLUSIVE]),
    }
    root = Element("testsuites", attributes)
    suite = SubElement(root, "testsuite", attributes)
    for section in sections:
        test_case = SubElement(
            suite, "testcase", classname=f"driftprint.{report.command}", name=escape_nonprintable(section.title)
        )
        if section.result in _ELEMENT_BY_RESULT:
            tag = _ELEMENT_BY_RESULT[section.result]
            output = SubElement(test_case, tag, type=section.result.value, message=_get_first_reason(section))
        else:
            output = SubElement(test_case, "system-out")
        output.text = _render_plain_text(section)
    if report.errors:
        SubElement(suite, "system-err").text = "\n".join(map(escape_nonprintable, report.errors))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _get_first_reason(section: Section) -> str:
    reasons = (text for block in section.blocks if isinstance(block, ResultList) for _, text in block.items)
    return escape_nonprintable(next(reasons, ""))


def _render_plain_text(section: Section) -> str:
    output = StringIO()
    print_report(Report([section]), Console(file=output, width=160, force_terminal=False, color_system=None))
    return output.getvalue().rstrip()
