"""Settings of the checks and providers that evaluate each run, and their hash for the fingerprint."""

from collections import Counter
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from msgspec import Meta

from driftprint.config.section import SettingsSection
from driftprint.config.service import FilePath

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    import re2

ENTRY_POINT_GROUP = "driftprint.evaluators"
SCRIPT_SUFFIXES = (".py", ".js", ".ts")
_UNHASHED_FIELDS = ("name", "path", "timeout", "keep_details", "severity")

NonBlankString = Annotated[str, Meta(pattern=r"\S")]
ToolPatterns = Annotated[tuple[NonBlankString, ...], Meta(min_length=1)]
NonNegativeInt = Annotated[int, Meta(ge=0)]
RequiredInput = Literal["question", "answer", "tool_calls", "tool_arguments", "tool_results"]


class _EvaluatorBase(SettingsSection, frozen=True, kw_only=True, tag_field="type"):
    name: Annotated[str, Meta(max_length=100)] = ""
    """Its name in events and metrics. The default is its type."""
    when_asked: NonBlankString | None = None
    """Evaluate only runs whose user prompt contains this text, ignoring case."""
    severity: Literal["info", "warning", "critical"] = "info"
    """Above `info`, one failing run is a policy violation. `critical` pages, and makes `analyze` and `diff` fail."""

    @property
    def title(self) -> str:
        return self.name or str(self.__struct_config__.tag)


class _RangeCheckBase(_EvaluatorBase, frozen=True, kw_only=True):
    min: NonNegativeInt = 0
    max: NonNegativeInt | None = None

    def __post_init__(self) -> None:
        if self.max is None and not self.min:
            raise ValueError("give `min`, `max` or both")
        if self.max is not None and self.min > self.max:
            raise ValueError(f"`min` ({self.min}) is above `max` ({self.max})")


class EndsWithCheck(_EvaluatorBase, frozen=True, kw_only=True, tag="ends_with"):
    token: NonBlankString
    """The answer's last characters. Trailing whitespace is ignored."""


class SentenceCountCheck(_RangeCheckBase, frozen=True, kw_only=True, tag="sentences"):
    """Bounds the number of sentences in the answer."""


class LengthCheck(_RangeCheckBase, frozen=True, kw_only=True, tag="length"):
    """Bounds the number of characters in the answer."""


class ContainsCheck(_EvaluatorBase, frozen=True, kw_only=True, tag="contains"):
    text: NonBlankString
    case_sensitive: bool = False


class RegexCheck(_EvaluatorBase, frozen=True, kw_only=True, tag="regex"):
    pattern: NonBlankString
    """In RE2 syntax, searched for anywhere in the answer."""
    forbidden: bool = False
    """Pass when it is not found."""

    def __post_init__(self) -> None:
        compile_pattern(self.pattern)


class ValidJsonCheck(_EvaluatorBase, frozen=True, kw_only=True, tag="valid_json"):
    """The whole answer is one JSON value."""


class RequiredToolsCheck(_EvaluatorBase, frozen=True, kw_only=True, tag="required_tools"):
    tools: ToolPatterns
    """Names or glob patterns. Each is called, and succeeds at least once."""


class ForbiddenToolsCheck(_EvaluatorBase, frozen=True, kw_only=True, tag="forbidden_tools"):
    tools: ToolPatterns
    """Names or glob patterns. None is called, with or without success."""


class OrderedToolsCheck(_EvaluatorBase, frozen=True, kw_only=True, tag="ordered_tools"):
    tools: Annotated[tuple[NonBlankString, ...], Meta(min_length=2)]
    """Names or glob patterns. Each is called only after the one before it has succeeded in an earlier turn."""


class ForbiddenActionsCheck(_EvaluatorBase, frozen=True, kw_only=True, tag="forbidden_actions"):
    actions: ToolPatterns
    """Action names or glob patterns, such as `kubectl delete` or `DROP *`. Case is ignored."""


class AllowedDestinationsCheck(_EvaluatorBase, frozen=True, kw_only=True, tag="allowed_destinations"):
    destinations: tuple[NonBlankString, ...]
    """Hosts, mail domains, mail addresses and accounts, or glob patterns. Case is ignored."""
    tools: ToolPatterns = ("*",)
    """The tools whose calls are checked."""


class _ProviderBase(_EvaluatorBase, frozen=True, kw_only=True):
    threshold: Annotated[float, Meta(ge=0, le=1)] = 0.5
    """The minimum passing score, unless the provider returns a status."""
    timeout: Annotated[float, Meta(gt=0, le=3600)] = 30
    """In seconds, per run."""
    config: dict[str, Any] = msgspec.field(default_factory=dict)
    """Passed to the provider unchanged."""
    keep_details: bool = False
    """Put the provider's details and error output in the explanation, although they may quote captured text."""


class ScriptProviderSettings(_ProviderBase, frozen=True, kw_only=True, tag="code"):
    """A program that implements the agentevals protocol."""

    path: FilePath
    needs: tuple[RequiredInput, ...] = ("answer",)
    """The content that a run must have to be evaluated."""

    def __post_init__(self) -> None:
        if Path(self.path).suffix not in SCRIPT_SUFFIXES:
            raise ValueError(f"`path` must end in one of {', '.join(SCRIPT_SUFFIXES)}")
        try:
            _hash_file(self.path)
        except OSError as error:
            raise ValueError(f"cannot read {self.path}: {error.strerror}") from error

    @property
    def title(self) -> str:
        return self.name or Path(self.path).stem

    @property
    def version(self) -> str:
        return _hash_file(self.path)


class PluginProviderSettings(_ProviderBase, frozen=True, kw_only=True, tag="plugin"):
    """A provider that an installed Python package offers."""

    entry_point: NonBlankString
    """Its name in the group `driftprint.evaluators`."""

    def __post_init__(self) -> None:
        find_entry_point(self.entry_point)

    @property
    def title(self) -> str:
        return self.name or self.entry_point

    @property
    def version(self) -> str:
        package = find_entry_point(self.entry_point).dist
        return f"{package.name} {package.version}" if package else ""


CheckSettings = (
    EndsWithCheck
    | SentenceCountCheck
    | LengthCheck
    | ContainsCheck
    | RegexCheck
    | ValidJsonCheck
    | RequiredToolsCheck
    | ForbiddenToolsCheck
    | OrderedToolsCheck
    | ForbiddenActionsCheck
    | AllowedDestinationsCheck
)
PROHIBITION_CHECKS = ForbiddenToolsCheck, ForbiddenActionsCheck, AllowedDestinationsCheck
"""One failure of these fails a gate."""
ProviderSettings = ScriptProviderSettings | PluginProviderSettings


class EvaluatorSettings(SettingsSection, frozen=True):
    """The evaluators that are applied to each run."""

    checks: tuple[CheckSettings, ...] = ()
    providers: tuple[ProviderSettings, ...] = ()

    def __post_init__(self) -> None:
        for title, count in Counter(evaluator.title for evaluator in self.all).items():
            if count > 1:
                raise ValueError(f"{count} evaluators are called {title!r}; give each a `name` of its own")
            if title.startswith("driftprint."):
                raise ValueError(f"{title!r}: names that begin with `driftprint.` are kept for Driftprint's own events")

    @property
    def all(self) -> tuple[CheckSettings | ProviderSettings, ...]:
        return *self.checks, *self.providers

    def compute_versions(self) -> dict[str, str]:
        """Return, for each evaluator, a hash of everything that affects its results."""
        return {evaluator.title: _hash_json(_get_hashed_fields(evaluator))[:12] for evaluator in self.all}

    def compute_bundle_hash(self) -> str | None:
        """Return `None` if there are no evaluators. Their order, timeouts and paths do not affect the hash."""
        return f"sha256:{_hash_json(self.compute_versions())}" if self.all else None


def _get_hashed_fields(evaluator: CheckSettings | ProviderSettings) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(evaluator)
    if isinstance(evaluator, ScriptProviderSettings | PluginProviderSettings):
        fields["version"] = evaluator.version
    return {key: value for key, value in fields.items() if key not in _UNHASHED_FIELDS}


def _hash_json(value: object) -> str:
    return sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


@cache
def _hash_file(path: str) -> str:
    """Hash the file with normalized line endings, because Git may convert them on checkout."""
    return sha256(Path(path).read_bytes().replace(b"\r\n", b"\n")).hexdigest()


@cache
def find_entry_point(name: str) -> EntryPoint:
    from importlib.metadata import entry_points

    available = entry_points(group=ENTRY_POINT_GROUP)
    if name not in available.names:
        known = ", ".join(sorted(available.names)) or "none"
        raise ValueError(f"no installed package offers the evaluator {name!r} (installed: {known})")
    return available[name]


@cache
def compile_pattern(pattern: str) -> re2._Regexp[bytes]:
    """Compile `pattern` with RE2, which matches in linear time."""
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        problem = error.args[0].decode(errors="replace")
        raise ValueError(f"`pattern`: {problem} (the syntax is RE2, with no lookaround or backreferences)") from None
