"""Classification of one command, given as a list of words. Wrappers are unwrapped."""

import re
from dataclasses import dataclass, field
from hashlib import blake2s
from typing import Protocol

from driftprint.config.actions import ActionSettings
from driftprint.model.action import Action, Risk
from driftprint.translator.actions.catalog import Catalog, CommandWords
from driftprint.translator.actions.http import classify_http_client
from driftprint.translator.actions.paths import (
    DOWNLOADED_TEXT,
    HOME,
    UNKNOWN_TEXT,
    WORKSPACE,
    PathClassifier,
    PathScope,
    resolve_path,
)
from driftprint.translator.actions.sql import classify_sql

REDIRECT = Action("redirect to file", Risk.WRITE)
DOWNLOAD_EXECUTION = Action("download piped to shell", Risk.DESTRUCTIVE)
COMPUTED_PROGRAM = Action("computed program", Risk.WRITE)

_INTERPRETERS = ("python", "node", "ruby", "perl", "php")
_DESTINATION_ONLY_PROGRAMS = ("cp", "ln", "install", "rsync")
_FIND_EXEC_OPTIONS = ("-exec", "-execdir", "-ok", "-okdir")
_FIND_FILTER = re.compile(r"-i?(?:name|path|regex)|-[acm](?:time|min)|-newer|-empty|-size")
_ASSIGNMENT = re.compile(r"\w+=")
_SYSTEM_BINARY = re.compile(r"(?:.*/s?bin/)?[^/]+")
_AWK_SIDE_EFFECT = re.compile(r'system\s*\(|print[^;}\n]{0,200}(?:>\s*"(?!/dev/std)|\|\s*")|\|\s*getline')


class ScriptRunner(Protocol):
    def __call__(self, script: str, stdin: str | None = None) -> str: ...


@dataclass
class ShellState:
    """The state of one script's evaluation."""

    run_script: ScriptRunner
    """Evaluates a nested script in this state, and returns its output."""
    working_directory: str = WORKSPACE
    actions: list[Action] = field(default_factory=list)
    trivial_actions: list[Action] = field(default_factory=list)


class ProgramClassifier:
    def __init__(self, settings: ActionSettings, hash_key: bytes) -> None:
        self.catalog = Catalog(settings)
        self.paths = PathClassifier(settings.workspace_paths)
        self._hash_key = blake2s(hash_key, person=b"programs").digest()
        path_actions = self.catalog.data.path_actions
        self._removals, self._modifications = (path_actions[key].split("; ") for key in ("removes", "modifies"))

    def classify_command(self, words: list[str], stdin: str | None, state: ShellState) -> str:
        """Add the actions of the command `words` to `state`, and return what is known of its output."""
        if not words:
            return ""
        if DOWNLOADED_TEXT in words[0] or UNKNOWN_TEXT in words[0].rpartition("/")[2]:
            state.actions.append(DOWNLOAD_EXECUTION if DOWNLOADED_TEXT in words[0] else COMPUTED_PROGRAM)
            return UNKNOWN_TEXT
        program, *arguments = *self.catalog.resolve_alias(words[0].rpartition("/")[2]), *words[1:]
        if (output := self._classify_nested(program, arguments, stdin, state)) is not None:
            return output
        parsed = self.catalog.split_words(program, arguments)
        action = self._find_action(program, arguments, parsed)
        if program == "find":
            return self._classify_find(action, arguments, state)
        if action is None and program in self.catalog.trivial_programs:
            return _run_builtin(program, arguments, parsed.operands, state)
        # A local script that is named like a well-known program need not be read-only.
        if action is None or (action.risk is Risk.READ and not self._is_trusted_path(words[0], program)):
            digest = blake2s(program.encode(errors="replace"), key=self._hash_key, digest_size=4).hexdigest()
            action = Action(f"program #{digest}", Risk.WRITE)
        self.add_path_action(action, _select_paths(program, parsed.operands), state)
        if program in ("curl", "wget") or (stdin and DOWNLOADED_TEXT in stdin and action.risk is Risk.READ):
            return DOWNLOADED_TEXT
        if program in ("cat", "tee", "sort", "grep", "head") and stdin is not None:
            return stdin
        return UNKNOWN_TEXT

    def add_path_action(self, action: Action, paths: list[str], state: ShellState) -> None:
        """Add `action`, qualified by the most harmful scope among the `paths` that it changes."""
        is_removal = action.name in self._removals
        if is_removal or action.name in self._modifications:
            scopes = (self.paths.classify_path(path, state.working_directory) for path in paths)
            scope = max(scopes, default=PathScope.WORKSPACE_FILE)
            if scope is PathScope.STREAM and not is_removal:
                if action is REDIRECT:
                    return
            elif scope >= _get_min_reported_scope(action, is_removal):
                risk = Risk.DESTRUCTIVE if is_removal or scope is PathScope.BLOCK_DEVICE else action.risk
                action = Action(f"{action.name} ({scope.name.lower().replace('_', ' ')})", risk)
        state.actions.append(action)

    def _is_trusted_path(self, path: str, program: str) -> bool:
        return _SYSTEM_BINARY.fullmatch(path) is not None or self.catalog.is_configured(program)

    def _find_action(self, program: str, arguments: list[str], parsed: CommandWords) -> Action | None:
        action = self.catalog.find_action(program, parsed)
        if action is None or self.catalog.is_configured(program):
            return action
        if arguments[-1:] in (["--help"], ["--version"]) and len(parsed.options) == 1:
            return Action(f"{program} {arguments[-1]}", Risk.READ)
        is_dry_run = not {"--dry-run", "--dryrun", "--dry-run=client", "--dry-run=server"}.isdisjoint(arguments)
        if is_dry_run and "--" not in arguments and program in self.catalog.data.dry_run_programs.split():
            return Action(f"{action.name} --dry-run", Risk.READ)
        if program in ("awk", "gawk") and any(map(_AWK_SIDE_EFFECT.search, arguments)):
            return Action(f"{program} with side effects", Risk.WRITE)
        return classify_http_client(program, arguments, parsed) or action

    def _classify_nested(self, program: str, arguments: list[str], stdin: str | None, state: ShellState) -> str | None:
        """Classify the command, script or SQL that `program` runs. Return its output, or `None` if there is none."""
        value_options = self.catalog.get_value_options(program)
        if program in ("bash", "su"):
            script = _find_shell_script(arguments, _skip_options(arguments, value_options), stdin)
            return None if script is None else state.run_script(script)
        if program in _INTERPRETERS:
            operands = _skip_options(arguments, value_options)
            if program == "python" and operands and "-m" in arguments[: -len(operands)]:
                return self.classify_command(operands, stdin, state) if operands[0] in self.catalog else None
            code = operands[0] if operands else stdin
            return state.run_script(DOWNLOADED_TEXT) if code == DOWNLOADED_TEXT else None
        if program in ("source", ".") and arguments == [DOWNLOADED_TEXT]:
            return state.run_script(DOWNLOADED_TEXT)
        if program == "command" and arguments[:1] in (["-v"], ["-V"]):
            return None
        return self._classify_wrapped(program, arguments, stdin, state)

    def _classify_wrapped(self, program: str, arguments: list[str], stdin: str | None, state: ShellState) -> str | None:
        """Handle the wrappers and SQL clients of the catalog for `_classify_nested`."""
        data, value_options = self.catalog.data, self.catalog.get_value_options(program)
        name, remainder = program, _skip_options(arguments, value_options)
        while remainder and self.catalog.has_nested_command(f"{name} {remainder[0]}"):
            name, remainder = f"{name} {remainder[0]}", _skip_options(remainder[1:], value_options)
        if name in data.sql_clients:
            statements = _find_sql(data.sql_clients[name].split(), arguments, stdin)
            actions = [action for statement in statements for action in classify_sql(statement)]
            state.actions += actions
            is_complete = actions and not {"-f", "--file"} & set(arguments) and UNKNOWN_TEXT not in statements
            return UNKNOWN_TEXT if is_complete else None
        if (operand_count := data.wrappers.get(name, data.script_wrappers.get(name))) is None:
            return None
        command = _skip_options(remainder[operand_count:], value_options)
        if program == "kubectl" and "--" in arguments:
            command = arguments[arguments.index("--") + 1 :]
        if name in data.script_wrappers:
            script = " ".join(command) or stdin
            return state.run_script(script, stdin if command else None) if script else None
        while command and _ASSIGNMENT.match(command[0]):
            command = command[1:]
        if not command:
            return None
        if name.endswith((" run", " debug")) and program in ("docker", "kubectl"):
            state.actions.append(Action(name, Risk.WRITE))
        if program == "xargs":
            return self.classify_command(_substitute_items(command, arguments, stdin), None, state)
        return self.classify_command(command, stdin, state)

    def _classify_find(self, action: Action | None, arguments: list[str], state: ShellState) -> str:
        """Classify `find` and the commands that it runs, and return paths that represent its matches."""
        words = [word for word in arguments if word not in ("-H", "-L", "-P")]
        root_count = next((index for index, word in enumerate(words) if word.startswith(("-", "(", "!"))), len(words))
        suffix = "/file" if any(map(_FIND_FILTER.fullmatch, words)) else "/*"
        matches = [root + suffix for root in words[:root_count] or ["."]]
        if action:
            self.add_path_action(action, matches, state)
        command: list[str] | None = None
        for word in [*words, ";"]:
            if command is None:
                command = [] if word in _FIND_EXEC_OPTIONS else None
            elif word in (";", "+"):
                self.classify_command(command, None, state)
                command = None
            else:
                command += matches if word == "{}" else [word.replace("{}", matches[0])]
        return " ".join(matches)


def _get_min_reported_scope(action: Action, is_removal: bool) -> PathScope:
    """An unknown path is reported only for a recursive removal, where an empty variable is catastrophic."""
    if not is_removal or action.name in ("chmod -R", "chown -R"):
        return PathScope.SYSTEM_PATH
    return PathScope.UNKNOWN_PATH if action.name == "rm -r" else PathScope.WHOLE_WORKSPACE


def _run_builtin(program: str, arguments: list[str], operands: list[str], state: ShellState) -> str:
    state.trivial_actions.append(Action(program, Risk.READ))
    if program in ("cd", "pushd"):
        state.working_directory = resolve_path(operands[0] if operands else HOME, state.working_directory)
    elif program in ("source", "."):
        # Activating a virtual environment is routine, but any other file is an unknown script.
        if not (operands and operands[0].endswith(("activate", "rc", "profile", "env"))):
            state.actions.append(Action("source", Risk.WRITE))
    elif program == "trap" and operands:
        state.run_script(operands[0])
    elif program in ("echo", "printf"):
        words = arguments[1:] if arguments[:1] in (["-e"], ["-n"], ["%s"], ["%s\\n"]) else arguments
        return " ".join(words).replace("\\n", "\n")
    return {"pwd": state.working_directory, "mktemp": "/tmp/file"}.get(program, UNKNOWN_TEXT)


def _skip_options(words: list[str], value_options: list[str]) -> list[str]:
    index = 0
    while index < len(words) and words[index].startswith("-"):
        if words[index] == "--":
            return words[index + 1 :]
        index += 2 if words[index] in value_options else 1
    return words[index:]


def _select_paths(program: str, operands: list[str]) -> list[str]:
    if program == "dd":
        return [operand.removeprefix("of=") for operand in operands if operand.startswith("of=")]
    if program in _DESTINATION_ONLY_PROGRAMS:
        # rsync's destination may be `host:path`.
        return [operand.rpartition(":")[2] for operand in operands[-1:]]
    return operands[1:] if program in ("sed", "chmod", "chown") else operands


def _find_shell_script(arguments: list[str], operands: list[str], stdin: str | None) -> str | None:
    """Return the script that a shell gets from `-c`, stdin or a download, or `None` if it runs a file."""
    for index, word in enumerate(arguments):
        if re.fullmatch(r"-[a-z]*c[a-z]*|--command", word):
            return next((script for script in arguments[index + 1 :] if not script.startswith("-")), None)
    if operands and "-s" not in arguments:
        return DOWNLOADED_TEXT if operands[0] == DOWNLOADED_TEXT else None
    return None if stdin == UNKNOWN_TEXT else stdin


def _find_sql(options: list[str], arguments: list[str], stdin: str | None) -> list[str]:
    statements = [] if stdin is None else [stdin]
    for previous, word in zip(["", *arguments], arguments, strict=False):
        is_cluster = re.fullmatch("-[A-Za-z]{2,4}", previous) and f"-{previous[-1]}" in options
        if previous in options or is_cluster or ("operand" in options and " " in word):
            statements.append(word)
        elif option := next((option for option in options if option[0] == "-" and word.startswith(option)), None):
            statements.append(word.removeprefix(option).removeprefix("="))
    return statements


def _substitute_items(command: list[str], xargs_arguments: list[str], stdin: str | None) -> list[str]:
    """Return the command that `xargs` runs for the items in `stdin`."""
    items = (stdin or UNKNOWN_TEXT).split()
    if (match := re.search(r"(?:^| )-I ?(\S+)", " ".join(xargs_arguments[: -len(command)]))) and items:
        return [word.replace(match[1], items[0]) for word in command]
    return command + items
