import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from driftprint.cli.report.markdown import render_markdown
from driftprint.model.text import escape_nonprintable
from tests.support.diff import MARKUP_NAMES, make_diff_report


def parse_comment(name):
    """Return the structural token types and the inline tokens of a comment whose agent and tool are called `name`."""
    comment = render_markdown(make_diff_report(["look"], [name], [name]))
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(comment)
    inline_tokens = [child for token in tokens for child in token.children or ()]
    return [token.type for token in tokens + inline_tokens if token.type not in ("text", "code_inline")], inline_tokens


@pytest.mark.parametrize("name", MARKUP_NAMES)
def test_markup_in_names_is_escaped(name):
    structure, inline_tokens = parse_comment(name)
    assert structure == parse_comment("plain")[0]
    prose = " ".join(token.content for token in inline_tokens if token.type == "text")
    assert not any(trigger in prose for trigger in ("@", "#1", "www.", ":tada", "$", "http"))
    assert escape_nonprintable(name) in "".join(token.content for token in inline_tokens)


@pytest.mark.slow
@given(st.text("ab1 `|\\*_[]()<>!#-.:~&\n", min_size=1, max_size=12).map("x{}".format))
def test_no_name_changes_the_comment_structure(name):
    assert parse_comment(name)[0] == parse_comment("plain")[0]


def test_long_unchanged_sequences_are_collapsed():
    tools = [f"read_{index}" for index in range(3000)]
    comment = render_markdown(make_diff_report(tools, [*tools[:1500], "drop_table", *tools[1500:]]))
    assert "`drop_table` | hard | new step" in comment
    assert comment.count("1,494 more steps") == 2


def test_comment_is_truncated_to_the_github_limit():
    tools = [f"save_{index}" for index in range(60)]
    comment = render_markdown(make_diff_report(["look"], tools, [f"agent{index}" for index in range(40)]))
    assert len(comment) < 65_536
    assert "Truncated" in comment
