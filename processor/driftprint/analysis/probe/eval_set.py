"""The eval set: prompts, checks and the limits of a probe, in YAML."""

from collections import Counter
from hashlib import sha256
from math import ceil
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, inspect
from msgspec.structs import replace

from driftprint.config.evaluators import CheckSettings, EvaluatorSettings, NonBlankString, ProviderSettings
from driftprint.config.load import locate_error, read_settings_file
from driftprint.config.section import SettingsSection
from driftprint.config.yaml_parser import SettingsParser
from driftprint.detection.drift.baseline import subsample_evenly
from driftprint.model.errors import InputError

DEFAULT_CALL_COUNT = 30
MAX_CALLS, MAX_CONCURRENCY, MAX_TIMEOUT_SECONDS = 10_000, 64, 3600
REPLY_CHECK = "reply"
"""The implicit check that a call is answered without an error."""


class EvalPrompt(SettingsSection, frozen=True):
    prompt: NonBlankString
    name: Annotated[str, Meta(max_length=100)] = ""
    """Its name in reports and results, which never quote `prompt`. The default is its position."""
    checks: tuple[CheckSettings, ...] = ()

    @property
    def digest(self) -> str:
        """Identifies the prompt across results, regardless of its name, position and line wrapping."""
        return sha256(" ".join(self.prompt.split()).encode(errors="replace")).hexdigest()[:16]


class EvalSet(SettingsSection, frozen=True):
    prompts: Annotated[tuple[EvalPrompt, ...], Meta(min_length=1)]
    checks: tuple[CheckSettings, ...] = ()
    providers: tuple[ProviderSettings, ...] = ()
    repeats: Annotated[int, Meta(ge=1)] | None = None
    """The number of calls for each prompt. The default gives at least `DEFAULT_CALL_COUNT` calls."""
    min_pass_rate: Annotated[float, Meta(gt=0, le=1)] = 1
    concurrency: Annotated[int, Meta(ge=1, le=MAX_CONCURRENCY)] = 4
    timeout: Annotated[float, Meta(gt=0, le=MAX_TIMEOUT_SECONDS)] = 120
    telemetry_timeout: Annotated[float, Meta(gt=0, le=MAX_TIMEOUT_SECONDS)] = 30
    max_calls: Annotated[int, Meta(ge=1, le=MAX_CALLS)] = 500

    def __post_init__(self) -> None:
        if self.call_count > self.max_calls:
            raise ValueError(
                f"{len(self.prompts):,} prompts × {self.repeat_count:,} repeats exceed `max_calls` ({self.max_calls:,})"
            )
        numbers: dict[str, int] = {}
        for number, prompt in enumerate(self.prompts, 1):
            if (first_number := numbers.setdefault(prompt.digest, number)) != number:
                raise ValueError(f"prompts {first_number} and {number} are equal; use `repeats` instead")
            try:
                if any(evaluator.title == REPLY_CHECK for evaluator in self.get_evaluators(prompt).all):
                    raise ValueError(f"the name {REPLY_CHECK!r} is reserved")
            except ValueError as error:
                raise ValueError(f"the checks of prompt {number}: {error}") from None
        for name, count in Counter(prompt.name for prompt in self.prompts if prompt.name).items():
            if count > 1:
                raise ValueError(f"{count} prompts have the `name` {name!r}")

    @property
    def repeat_count(self) -> int:
        prompt_count = len(self.prompts)
        return self.repeats or max(1, min(ceil(DEFAULT_CALL_COUNT / prompt_count), self.max_calls // prompt_count))

    @property
    def call_count(self) -> int:
        return len(self.prompts) * self.repeat_count

    def get_evaluators(self, prompt: EvalPrompt) -> EvaluatorSettings:
        return EvaluatorSettings((*self.checks, *prompt.checks), self.providers)

    def limit_calls(self, max_calls: int) -> EvalSet:
        """Return a set of at most `max_calls` calls. It has fewer repeats and, only if necessary, fewer prompts."""
        prompts = tuple(subsample_evenly(self.prompts, max_calls))
        return replace(self, prompts=prompts, repeats=min(self.repeat_count, max_calls // len(prompts)))


def read_eval_set(file: Path, **overrides: object) -> EvalSet:
    """Read `file`. `overrides` replace top-level keys, and `None` means not given."""
    return parse_eval_set(read_settings_file(file), str(file), file.absolute().parent, **overrides)


def parse_eval_set(text: str | bytes, source: str, directory: Path | None = None, **overrides: object) -> EvalSet:
    """Parse `text`, which `source` names in errors. Providers run code, so only a file, in `directory`, has them."""
    origins = {"": source}
    values = SettingsParser(source, origins, directory).parse_yaml(text, inspect.type_info(EvalSet))
    if values.get("providers") and directory is None:
        raise InputError(f"{source}: `providers` are allowed only in an eval set that is read from a file")
    values |= {key: value for key, value in overrides.items() if value is not None}
    for number, prompt in enumerate(values.get("prompts", ()), 1):
        prompt["name"] = prompt.get("name") or f"prompt {number}"
    try:
        return msgspec.convert(values, EvalSet, strict=False)
    except msgspec.ValidationError as error:
        raise locate_error(error, origins | {"": source}) from None
