"""The catalog of well-known programs, and the matching of a command's words against its patterns."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from string import Template
from typing import NamedTuple

import msgspec
from msgspec import Struct

from driftprint.config.actions import ActionSettings
from driftprint.model.action import RISK_RANKS, Action, Risk

_MAX_AMBIGUOUS_WORDS = 4
_MAX_OPERANDS = 8
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_SHORT_OPTIONS = re.compile(r"-[A-Za-z]{2,}")


class CatalogFile(Struct, frozen=True, forbid_unknown_fields=True):
    """The contents of catalog.yaml, which describes each field."""

    trivial: str
    read: list[str]
    write: list[str]
    destructive: list[str]
    variables: dict[str, str]
    aliases: dict[str, str]
    value_options: dict[str, str]
    wrappers: dict[str, int]
    script_wrappers: dict[str, int]
    sql_clients: dict[str, str]
    path_actions: dict[str, str]
    dry_run_programs: str


class CommandWords(NamedTuple):
    options: set[str]
    operands: list[str]
    ambiguous_indexes: list[int]
    """The operands that may instead be the value of the preceding option."""


class _Pattern(NamedTuple):
    action: Action
    operands: list[list[str]]
    options: list[list[str]]
    """Like `operands`, each term is a list of alternative glob patterns."""
    priority: tuple[bool, int, int, int]


def expand_braces(text: str) -> Iterator[str]:
    """Expand `a{b,c}` to `ab` and `ac`, as a shell does."""
    if match := _BRACES.search(text):
        for choice in match[1].split(","):
            yield from expand_braces(text[: match.start()] + choice.strip() + text[match.end() :])
    else:
        yield text


@cache
def _load_catalog_file() -> CatalogFile:
    return msgspec.yaml.decode(files(__package__).joinpath("catalog.yaml").read_bytes(), type=CatalogFile)


class Catalog:
    def __init__(self, settings: ActionSettings) -> None:
        self.data = data = _load_catalog_file()
        self.trivial_programs = frozenset(data.trivial.split())
        self._patterns: dict[str, list[_Pattern]] = defaultdict(list)
        self._configured_programs: set[str] = set()
        self._nesting_subcommands = [name for name in (*data.wrappers, *data.sql_clients) if " " in name]
        for risk in Risk:
            self._add_patterns(Template(";".join(getattr(data, risk))).substitute(data.variables), risk, False)
            self._add_patterns(";".join(getattr(settings, risk)), risk, True)
        self._aliases = [(alias, name.split()) for name, aliases in data.aliases.items() for alias in aliases.split()]

    def __contains__(self, program: str) -> bool:
        return program in self._patterns

    def is_configured(self, program: str) -> bool:
        return program in self._configured_programs

    def has_nested_command(self, words: str) -> bool:
        """Return whether `words`, such as `docker compose`, begin the name of a wrapper or an SQL client."""
        return any(f"{name} ".startswith(f"{words} ") for name in self._nesting_subcommands)

    def resolve_alias(self, program: str) -> list[str]:
        """Return the canonical words for `program`, such as `docker compose` for `docker-compose`."""
        if program in self or program in self.trivial_programs:
            return [program]
        return next((words for alias, words in self._aliases if fnmatchcase(program, alias)), [program])

    def get_value_options(self, program: str) -> list[str]:
        return self.data.value_options.get(program, "").split()

    def split_words(self, program: str, arguments: Sequence[str]) -> CommandWords:
        """Separate options from operands. `-rf` counts as `-rf`, `-r` and `-f`."""
        words, value_options = CommandWords(set(), [], []), self.get_value_options(program)
        previous = ""
        for index, word in enumerate(arguments):
            if previous in value_options:
                word = ""
            elif word == "--":
                words.operands.extend(arguments[index + 1 :])
                break
            elif word.startswith("-"):
                words.options.add(word.partition("=")[0])
                if cluster := _SHORT_OPTIONS.match(word):
                    words.options.update(f"-{letter}" for letter in cluster[0][1:])
                elif not word.startswith("--"):
                    words.options.add(word[:2])
            else:
                if previous.startswith("-") and "=" not in previous:
                    words.ambiguous_indexes.append(len(words.operands))
                words.operands.append(word)
            previous = word
        return words

    def find_action(self, program: str, words: CommandWords) -> Action | None:
        """Return the action of the best pattern. If the words have several readings, the riskiest is used."""
        candidates = [
            pattern
            for pattern in self._patterns.get(program, ())
            if all(any(_matches_term(option, term) for option in words.options) for term in pattern.options)
        ]
        readings = [words.operands[:_MAX_OPERANDS]]
        for index in reversed(words.ambiguous_indexes[:_MAX_AMBIGUOUS_WORDS]):
            readings += [reading[:index] + reading[index + 1 :] for reading in readings]
        best_matches = []
        for reading in readings:
            if matches := [pattern for pattern in candidates if _matches_operands(reading, pattern.operands)]:
                best_matches.append(max(matches, key=lambda pattern: pattern.priority))
        # A reading that finds no subcommand has taken an option's value for it.
        best = max(
            best_matches,
            key=lambda pattern: (" " in pattern.action.name, RISK_RANKS[pattern.action.risk], pattern.priority),
            default=None,
        )
        return best and best.action

    def _add_patterns(self, text: str, risk: Risk, is_configured: bool) -> None:
        for entry in filter(str.strip, text.split(";")):
            for program, *terms in filter(None, map(str.split, expand_braces(entry))):
                alternatives = [term.split("|") for term in terms]
                name = " ".join([program, *(term[0] for term in alternatives if term != ["**"])])
                literal_count = sum(term not in ("*", "**") for term in terms)
                pattern = _Pattern(
                    Action(name, risk),
                    [term for term in alternatives if not term[0].startswith("-")],
                    [term for term in alternatives if term[0].startswith("-")],
                    (is_configured, len(terms), RISK_RANKS[risk], literal_count),
                )
                self._patterns[program].append(pattern)
                if is_configured:
                    self._configured_programs.add(program)


def _matches_term(word: str, term: list[str]) -> bool:
    return any(fnmatchcase(word, glob) if "*" in glob else word == glob for glob in term)


def _matches_operands(operands: list[str], terms: list[list[str]]) -> bool:
    """Return whether `terms` match a prefix of `operands`. The term `**` matches any number of operands."""
    if not terms:
        return True
    if terms[0] == ["**"]:
        return any(_matches_operands(operands[start:], terms[1:]) for start in range(len(operands)))
    is_match = bool(operands) and (_matches_term(operands[0], terms[0]) or [operands[0].lower()] == terms[0])
    return is_match and _matches_operands(operands[1:], terms[1:])
