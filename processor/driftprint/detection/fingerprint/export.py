"""Serializes what was learned about one fingerprint as the JSON lines in `masks` of an exported baseline.

The tags and the JSON field names are part of the published baseline file format. Hashes and prompt tokens are
encrypted. The other components are repeated in clear, for an instance that has another key.
"""

from collections.abc import Callable, Iterable
from typing import Annotated

from msgspec import DecodeError, Meta, Struct, field, json
from msgspec.structs import replace

from driftprint.config.root import AgentSettings
from driftprint.detection.fingerprint.call_config import CallConfig
from driftprint.detection.fingerprint.canonical import STEPS, SUB_AGENT_PREFIX, Components
from driftprint.detection.fingerprint.fingerprinter import Fingerprinter, FingerprinterState, get_token_key_id
from driftprint.detection.fingerprint.hash_key import HashKey, get_key_id, is_hashed
from driftprint.detection.fingerprint.prompt_template import MIN_STABLE_RUNS, PromptTemplate
from driftprint.detection.fingerprint.token_patterns import decode_pattern, encode_pattern
from driftprint.detection.fingerprint.version import LayerVersion, VersionTrackerState
from driftprint.detection.fingerprint.version_policy import LEARNING_RUNS
from driftprint.model.commands import ExportedBaseline
from driftprint.model.errors import InputError
from driftprint.model.run import AgentId

_EncodedPattern = Annotated[str, Meta(pattern=r"^(?:(?:[\da-b][\da-f]{3}|[*?])(?: |$))*$", max_length=40_000)]


class _MaskLine(Struct, tag_field="is", omit_defaults=True):
    pass


class _MaskedComponentLine(_MaskLine, tag="varying"):
    component: str


class _TemplateLine(_MaskLine, tag="prompt"):
    digest: str
    pattern: _EncodedPattern = field(name="template")
    partial_token_count: int = field(name="loose", default=0)


class _CallSiteLine(_MaskLine, tag="step"):
    components: Components = field(name="facts")
    tools: list[str] | None = None
    parameters: list[str] = field(name="knobs", default_factory=list)
    is_entry_point: bool = field(name="opens_runs", default=False)


class _ComponentsLine(_MaskLine, tag="facts"):
    components: Components = field(name="facts")


class _EncryptedLine(_MaskLine, tag="encrypted"):
    data: str
    """An `_EncryptedMasks`."""


class _EncryptedMasks(Struct):
    layer: Components
    masks: tuple[str, ...]


_DECODER = json.Decoder(_MaskedComponentLine | _TemplateLine | _CallSiteLine | _ComponentsLine | _EncryptedLine)


def export_masks(fingerprinter: Fingerprinter, version: LayerVersion) -> tuple[str, ...]:
    lines: list[_MaskLine] = [
        _MaskedComponentLine(name) for name in sorted(fingerprinter.state.component_filter.masked)
    ]
    for template in fingerprinter.get_templates(version):
        lines.append(_TemplateLine(template.digest, encode_pattern(template.pattern), template.partial_token_count))
    for site in version.call_sites:
        config = site.config
        tools = None if config.tools is None else sorted(config.tools)
        lines.append(_CallSiteLine(config.components, tools, sorted(config.parameters), site.is_entry_point))
    # The importing instance learns the sub-agents again.
    components = {name: value for name, value in version.components.items() if not name.startswith(SUB_AGENT_PREFIX)}
    lines.append(_ComponentsLine(components))
    clear_lines = [
        replace(line, components=_drop_hashes(line.components)) if isinstance(line, _CallSiteLine) else line
        for line in lines
        if not isinstance(line, _TemplateLine)
    ]
    if clear_lines != lines or _drop_hashes(version.layer) != version.layer:
        plaintext = json.encode(_EncryptedMasks(version.layer, _encode_lines(lines)), order="deterministic")
        clear_lines.append(_EncryptedLine(fingerprinter.key.encrypt(plaintext)))
    return _encode_lines(clear_lines)


def import_masks(
    baseline: ExportedBaseline,
    settings: AgentSettings,
    get_agent_settings: Callable[[AgentId], AgentSettings] | None = None,
) -> tuple[Fingerprinter, list[str]]:
    """Return a fingerprinter that knows only the fingerprint of `baseline`, and the components that it cannot compare.

    Those were hashed under another key, and are learned again. Raises `InputError` if `baseline.masks` is invalid.
    """
    exported, lines, key = baseline.fingerprint, decode_masks(baseline.masks), HashKey(settings.fingerprint)
    layer = {name: value for name, value in exported.behavior.items() if not get_key_id(value)}
    plaintext = next((key.decrypt(line.data) for line in lines if isinstance(line, _EncryptedLine)), None)
    if plaintext:
        decrypted = json.decode(plaintext, type=_EncryptedMasks)
        layer, lines = decrypted.layer, decode_masks(decrypted.masks)
    state = _build_state(lines, layer, exported.runtime)
    if plaintext:
        state.template_registry.token_key_id = get_token_key_id(settings)
    elif layer != exported.behavior:
        state.behavior.restart_learning()
    fingerprinter = Fingerprinter(settings, state, get_agent_settings=get_agent_settings)
    known = state.behavior.versions[0].get_all_components(dynamic_tools=False)
    hashed = (name for name, value in exported.behavior.items() if is_hashed(name, value) and name != STEPS)
    return fingerprinter, sorted(name for name in hashed if name not in known and not name.startswith(SUB_AGENT_PREFIX))


def decode_masks(masks: Iterable[str]) -> list[_MaskLine]:
    """Parse the lines of `ExportedBaseline.masks`, or raise `InputError`."""
    lines = []
    for index, text in enumerate(masks):
        try:
            lines.append(_DECODER.decode(text))
        except DecodeError as error:
            raise InputError(f"The baseline has an invalid entry at masks[{index}]: {error}") from error
    return lines


def _encode_lines(lines: list[_MaskLine]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(json.encode(line, order="deterministic").decode() for line in lines))


def _drop_hashes(components: Components) -> Components:
    return {name: value for name, value in components.items() if not is_hashed(name, value)}


def _build_state(lines: list[_MaskLine], behavior_layer: Components, runtime_layer: Components) -> FingerprinterState:
    state = FingerprinterState(
        behavior=_create_tracker_state(behavior_layer, components={}),
        runtime=_create_tracker_state(runtime_layer, components=runtime_layer),
    )
    behavior = state.behavior.versions[0]
    for line in lines:
        match line:
            case _MaskedComponentLine():
                state.component_filter.masked.append(line.component)
            case _TemplateLine():
                state.template_registry.templates[line.digest] = PromptTemplate(
                    line.digest,
                    decode_pattern(line.pattern),
                    last_run=LEARNING_RUNS,
                    run_count=MIN_STABLE_RUNS,
                    partial_token_count=line.partial_token_count,
                )
            case _CallSiteLine():
                tools = None if line.tools is None else frozenset(line.tools)
                config = CallConfig(line.components, tools, frozenset(line.parameters))
                behavior.add_call_site(config, is_entry_point=line.is_entry_point)
            case _ComponentsLine():
                behavior.components |= line.components
    return state


def _create_tracker_state(layer: Components, components: Components) -> VersionTrackerState:
    """Return the state of a tracker that has finished learning a single version."""
    version = LayerVersion(
        1, dict(components), layer=dict(layer), run_count=LEARNING_RUNS, last_run=LEARNING_RUNS, established=True
    )
    return VersionTrackerState([version], LEARNING_RUNS, version.id, warmed_up=True, current_id=version.id)
