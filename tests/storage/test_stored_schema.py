from hashlib import sha256
from importlib.resources import files

from msgspec import Struct

from tests.storage.stored_schema import PINNED_DIRECTORY, SchemaDescriber


def test_stored_types_match_the_pinned_schema():
    pinned = {file.name: file.read_text() for file in PINNED_DIRECTORY.iterdir()}
    assert SchemaDescriber().render_files() == pinned, (
        "A stored type changed. Extend the migration as docs/storage.md describes, and then run "
        "`python -m tests.storage.stored_schema`."
    )


def test_stored_structs_forbid_unknown_fields():
    structs = [cls for cls in SchemaDescriber().structs if issubclass(cls, Struct)]
    assert len(structs) > 50
    assert [cls for cls in structs if not cls.__struct_config__.forbid_unknown_fields] == []


def test_the_schema_of_a_released_format_is_frozen():
    lines = files("driftprint.storage.migrations.format_1").joinpath("schema.yaml").read_text().splitlines()
    assert sha256("\n".join(lines).encode()).hexdigest()[:16] == "5c2b86c147d0d059"
