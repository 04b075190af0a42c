"""Classification of SQL statements.

Statements are recognized in sqlglot's token stream, not in its syntax tree, so that a statement that is truncated or
written in any dialect is still classified. Strings, quoted identifiers and comments are never keywords. Only a
`WHERE` condition that may be constant is parsed.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import groupby, pairwise
from typing import TYPE_CHECKING

from driftprint.model.action import Action, Risk

if TYPE_CHECKING:
    from sqlglot.tokens import Tokenizer

MAX_SQL_LENGTH = 65_536
UNPARSED_SQL = Action("unparsed SQL", Risk.WRITE)

_READ_VERBS = {
    **dict.fromkeys(("SELECT", "WITH", "VALUES", "TABLE"), "SELECT"),
    **dict.fromkeys(("DESCRIBE", "DESC"), "DESCRIBE"),
    **{verb: verb for verb in ("SHOW", "EXPLAIN", "USE")},
}
_WRITE_VERBS = """
    INSERT UPDATE DELETE REPLACE MERGE UPSERT CREATE ALTER RENAME COMMENT GRANT REVOKE COPY LOAD CALL EXEC EXECUTE DO
    VACUUM ANALYZE REINDEX REFRESH OPTIMIZE LOCK KILL ATTACH PRAGMA PREPARE
    """.split()  # noqa: SIM905
_OBJECT_KINDS = """
    TABLE DATABASE SCHEMA KEYSPACE VIEW INDEX SEQUENCE FUNCTION PROCEDURE TRIGGER TYPE EXTENSION POLICY USER ROLE OWNED
    """.split()  # noqa: SIM905
_MODIFIERS = ("OR", "REPLACE", "UNIQUE", "MATERIALIZED", "FOREIGN", "EXTERNAL", "TEMP", "TEMPORARY")
_RECREATABLE_KINDS = ("VIEW", "INDEX")
_CLAUSE_PREFIXES = ("ON", "FOR", "DO", "KEY", "THEN", "BEFORE", "AFTER", ".", "AS", ",")
"""After these words, `DELETE` and `UPDATE` are part of a clause, such as `ON DELETE CASCADE`."""
_WRITE_FUNCTIONS = ("PG_TERMINATE_BACKEND", "PG_CANCEL_BACKEND", "SETVAL", "DBLINK_EXEC", "LO_UNLINK", "LO_EXPORT")
_ROUTINE_KINDS = ("FUNCTION", "PROCEDURE", "TRIGGER")
_MAX_CONDITION_WORDS = 100
_MAY_BE_CONSTANT = re.compile(
    r"(?:^|\( |\b(?:AND|OR|NOT) )(?:[\d']|TRUE\b|FALSE\b)|(?<!\S)(\S++(?: \. \S++)?) = \1(?!\S)"
)
_SPLIT_OPERATOR = re.compile(r"(?<=[<>!]) (?=[=>])")
_SIMPLE_READ = re.compile(r"\s*(SELECT|DESCRIBE|DESC|SHOW)\b[^;]*+;?\s*", re.IGNORECASE)
_MAY_WRITE = re.compile(rf"\b(?:DROP|TRUNCATE|DELETE|UPDATE|INTO|EXEC|{'|'.join(_WRITE_FUNCTIONS)})\b")
_MYSQL_CONDITIONAL_COMMENT = re.compile(r"/\*!\d*")


def classify_sql(text: str) -> list[Action]:
    """Return the actions of the statements in `text`. Text that is not SQL has none."""
    # Most statements are plain reads, for which this is much faster than tokenizing.
    if (match := _SIMPLE_READ.fullmatch(text)) and not _MAY_WRITE.search(text.upper()):
        return [Action(_READ_VERBS[match[1].upper()], Risk.READ)]
    actions = [UNPARSED_SQL] if len(text) > MAX_SQL_LENGTH else []
    text = _MYSQL_CONDITIONAL_COMMENT.sub(" ", text[:MAX_SQL_LENGTH])
    standard, mysql = _get_tokenizer_classes()
    # Dialects disagree on where a string or comment ends, so a statement counts if either reading has it.
    for tokenizer_class in (standard, mysql) if "\\" in text or "#" in text else (standard,):
        for words in _split_statements(_tokenize_words(text, tokenizer_class)):
            actions += _classify_statement([*words, ""])
    return actions


@cache
def _get_tokenizer_classes() -> tuple[type[Tokenizer], type[Tokenizer]]:
    from sqlglot.tokens import Tokenizer

    common = {"COMMANDS": set(), "IDENTIFIERS": ['"', "`"], "KEYWORDS": {}, "NESTED_COMMENTS": False}
    mysql = {"STRING_ESCAPES": ["'", "\\"], "COMMENTS": ["--", "#", ("/*", "*/")]}
    return type("StandardTokenizer", (Tokenizer,), common), type("MySqlTokenizer", (Tokenizer,), common | mysql)


def _tokenize_words(text: str, tokenizer_class: type[Tokenizer]) -> list[str]:
    from sqlglot.errors import TokenError
    from sqlglot.tokenizer_core import TokenType

    tokenizer = tokenizer_class()
    with suppress(TokenError):  # The tokens before an unterminated string remain.
        tokenizer.tokenize(text)
    # Quoted text becomes one word, which is equal only for equal text.
    quotes = {TokenType.STRING: "'", TokenType.NATIONAL_STRING: "'", TokenType.IDENTIFIER: '"'}
    return [
        f"{quote}{token.text.encode(errors='replace').hex()}{quote}"
        if (quote := quotes.get(token.token_type))
        else token.text.upper()
        for token in tokenizer.tokens
    ]


def _split_statements(words: list[str]) -> Iterator[list[str]]:
    """Split at semicolons, except in the `BEGIN ... END` block of a routine, which its definition does not execute."""
    block: list[list[str]] = []
    depth = 0
    for is_separator, group in groupby(words, ";".__eq__):
        if is_separator:
            continue
        statement = list(group)
        if depth > 0 or (statement[0] == "CREATE" and _get_object_kind([*statement, ""], 0) in _ROUTINE_KINDS):
            depth += sum(_count_block_depth(*pair) for pair in pairwise(["", *statement]))
            block.append(statement)
            if depth <= 0:
                yield block[0]
                block, depth = [], 0
        else:
            yield statement
    yield from block  # Without its `END`, the block may be no block.


def _count_block_depth(previous: str, word: str) -> int:
    if previous == "END":  # `END IF` and the like close a construct that was not counted.
        return word in ("IF", "LOOP", "WHILE", "REPEAT")
    return (word in ("BEGIN", "CASE")) - (word == "END")


def _classify_statement(words: list[str]) -> list[Action]:
    """Classify the `words` of one statement, which end with an empty word."""
    verb = next(word for word in words if word != "(")
    if verb in ("CREATE", "ALTER"):
        name = f"{verb} {_get_object_kind(words, words.index(verb))}".rstrip()
        if name == "CREATE TABLE" and words[1:3] == ["OR", "REPLACE"] and words[3] == "TABLE":
            return [Action("CREATE OR REPLACE TABLE", Risk.DESTRUCTIVE)]
        return [Action(f"{name} DROP", Risk.DESTRUCTIVE) if _drops_data(words) else Action(name, Risk.WRITE)]
    if verb in ("GRANT", "REVOKE", "MERGE"):
        return [Action(verb, Risk.WRITE)]
    if verb == "SHOW" or (verb == "EXPLAIN" and "ANALYZE" not in words and "ANALYSE" not in words):
        return [Action(verb, Risk.READ)]
    # Writes are searched anywhere, since CTEs, blocks and T-SQL batches contain them without a separator.
    if writes := list(_find_writes(words)):
        return writes
    if verb == "PRAGMA" and "=" not in words:
        return [Action(verb, Risk.READ)]
    if verb in _READ_VERBS:
        is_write = "INTO" in words or any(function in words for function in _WRITE_FUNCTIONS)
        return [Action("SELECT with side effects", Risk.WRITE) if is_write else Action(_READ_VERBS[verb], Risk.READ)]
    if verb == "SET" and "GLOBAL" in words:
        return [Action("SET GLOBAL", Risk.WRITE)]
    return [Action(verb, Risk.WRITE)] if verb in _WRITE_VERBS else []


def _find_writes(words: list[str]) -> Iterator[Action]:
    for index, word in enumerate(words[:-1]):
        previous, following = words[index - 1], words[index + 1]
        if word == "DROP" and (kind := _get_object_kind(words, index)):
            is_temporary = following in ("TEMP", "TEMPORARY")
            name = f"DROP TEMPORARY {kind}" if is_temporary else f"DROP {kind}"
            yield Action(name, Risk.WRITE if is_temporary or kind in _RECREATABLE_KINDS else Risk.DESTRUCTIVE)
        elif word == "TRUNCATE" and (following == "TABLE" or (following and previous in ("", "BEGIN", "THEN"))):
            yield Action(word, Risk.DESTRUCTIVE)
        elif word == "INSERT" and following in ("INTO", "OVERWRITE"):
            yield Action(word, Risk.WRITE) if following == "INTO" else Action("INSERT OVERWRITE", Risk.DESTRUCTIVE)
        elif word in ("EXEC", "EXECUTE") and following in ("(", "IMMEDIATE"):
            yield Action(word, Risk.WRITE)
        elif word in ("DELETE", "UPDATE") and (previous not in _CLAUSE_PREFIXES or following == "FROM"):
            clauses = _get_clauses(words, index + 1)
            is_delete = following == "FROM" or (previous in ("", ")") and following not in ("", ",", ")"))
            if ("SET" in clauses) if word == "UPDATE" else is_delete:
                has_filter = _has_filter(clauses)
                yield Action(word, Risk.WRITE) if has_filter else Action(f"{word} without WHERE", Risk.DESTRUCTIVE)


def _get_object_kind(words: list[str], verb_index: int) -> str:
    kind = next(words[index] for index in range(verb_index + 1, len(words)) if words[index] not in _MODIFIERS)
    return kind if kind in _OBJECT_KINDS else ""


def _drops_data(words: list[str]) -> bool:
    """Return whether an `ALTER` statement drops a column or a partition."""
    harmless = "CONSTRAINT", "INDEX", "KEY", "FOREIGN", "PRIMARY", "DEFAULT", "NOT", "CHECK"
    return words[0] == "ALTER" and any(
        word in ("DROP", "TRUNCATE") and following not in harmless for word, following in pairwise(words)
    )


def _get_clauses(words: list[str], start: int) -> dict[str, list[str]]:
    """Return the words of each top-level clause by its keyword, up to the end of the statement at `start`."""
    clauses: dict[str, list[str]] = {}
    clause: list[str] = []
    depth, has_case = 0, False
    for index in range(start, len(words) - 1):
        word = words[index]
        depth += (word == "(") - (word == ")")
        has_case |= word == "CASE"
        if depth < 0 or word == "DELETE" or (word == "UPDATE" and (depth == 0 or words[index - 1] != "FOR")):
            break
        if depth == 0 and word in ("SELECT", "INSERT", "END") and (word != "END" or not has_case):
            break
        if depth == 0 and word in ("SET", "TOP", "JOIN", "WHERE", "ORDER", "LIMIT", "RETURNING"):
            clause = clauses[word] = []
        else:
            clause.append(word)
    return clauses


def _has_filter(clauses: dict[str, list[str]]) -> bool:
    if "WHERE" in clauses and not _is_tautology(clauses["WHERE"]):
        return True
    return not clauses.keys().isdisjoint(("TOP", "JOIN", "LIMIT"))


def _is_tautology(words: list[str]) -> bool:
    """Return whether a condition holds for every row, as `1 = 1` and `id = 2 OR id = id` do."""
    if len(words) > _MAX_CONDITION_WORDS or not _MAY_BE_CONSTANT.search(text := " ".join(words)):
        return False
    from sqlglot import exp, parse_one
    from sqlglot.errors import SqlglotError
    from sqlglot.optimizer.simplify import always_true, simplify

    def replace_identity(node: exp.Expr) -> exp.Expr:
        return exp.true() if isinstance(node, exp.EQ) and node.left == node.right else node

    try:
        condition = parse_one(_SPLIT_OPERATOR.sub("", text), into=exp.Condition)
        return bool(always_true(simplify(condition.transform(replace_identity))))
    except SqlglotError, RecursionError, ArithmeticError, ValueError:
        return False
