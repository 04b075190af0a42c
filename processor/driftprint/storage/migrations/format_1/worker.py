"""Changes since format 1 to the stored structs of Kafka messages."""

from driftprint.storage.migrations.untyped import TAG, Converters, Fields, Renames

RENAMES: Renames = {
    "Parcel": {"finished": "batch"},
    "Reply": {"refusal": "error"},
    "Shipment": {"progress": "watermarks"},
    "_Packed": {"parcels": "slots", "shared": "table_indexes"},
}


def _convert_shuffle_batch(message: Fields) -> dict[str, object]:
    """Inline the nested envelope."""
    packed: Fields = message.pop("packed")
    return message | packed | {TAG: "shuffle"}


CONVERTERS: Converters = {
    "Found": lambda message: message | {TAG: "finding"},
    "Order": lambda message: message | {TAG: "command_request"},
    "Portrait": lambda message: message | {TAG: "view_update"},
    "Reply": lambda message: message | {TAG: "command_reply"},
    "Shipment": _convert_shuffle_batch,
}
