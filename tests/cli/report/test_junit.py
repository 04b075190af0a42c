from dataclasses import replace
from xml.etree import ElementTree

import pytest

from driftprint.cli.report.junit import render_junit
from driftprint.model.text import escape_nonprintable
from tests.support.diff import MARKUP_NAMES, make_diff_report


@pytest.mark.parametrize("name", MARKUP_NAMES)
def test_markup_in_names_is_escaped(name):
    root = ElementTree.fromstring(render_junit(make_diff_report(["look"], [name], [name])))
    test_case, expected = root.find("testsuite/testcase"), escape_nonprintable(name)
    assert test_case.get("name") == expected
    assert expected in test_case.find("failure").get("message")


def test_passing_agent_and_read_errors_go_to_the_output_elements():
    report = replace(make_diff_report(["look"], ["look"]), errors=["a.pb: truncated", "b.pb: truncated"])
    suite = ElementTree.fromstring(render_junit(report)).find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("1", "0", "0")
    assert suite.find("testcase/system-out").text.startswith("PASS  migrator")
    assert suite.find("system-err").text == "a.pb: truncated\nb.pb: truncated"
