import pytest

from driftprint.config.risk import RiskSettings
from driftprint.detection.signature.risk import get_tool_risk
from driftprint.model.configuration import ToolDefinition

NAMES = {
    "read": """get_deleted_items list_dropdowns get_delete_status getHTTPStatus email.search_emails READ_FILE list-trash
        github__list_pull_requests k8s_get_resources dropbox_search get_last_update check_cancellation_policy
        get_check_in_time check_inventory""",
    "write": """sendMoney run_migration create_backup bash frobnicate 删除 get_or_create_user find_and_replace
        update_delete_policy mark_as_read post_search_results dropdown_select run_query
        check_in checkOutBook find_replace""",
    "destructive": """cancel_reservation k8s_delete_resource drop_table DROP_TABLE deleteFile deletefile DropDatabase
        find_and_delete search_index_delete s3.objects.delete mcp__db__truncate_table rm remove-user""",
}


@pytest.mark.parametrize(("name", "risk"), [(name, risk) for risk, names in NAMES.items() for name in names.split()])
def test_risk_is_inferred_from_the_name(name, risk):
    assert get_tool_risk(name, RiskSettings()) == risk


@pytest.mark.parametrize(
    ("name", "annotations", "risk"),
    [
        ("drop_preview", {"read_only": True}, "read"),
        ("get_lock", {"read_only": False}, "write"),
        ("tidy", {"destructive": True}, "destructive"),
        ("clear_selection", {"read_only": False, "destructive": False}, "write"),
        ("delete_user", {"read_only": False}, "destructive"),
        ("get_user", {}, "read"),
    ],
)
def test_annotations_override_the_name(name, annotations, risk):
    assert get_tool_risk(name, RiskSettings(), ToolDefinition(name, **annotations)) == risk


def test_settings_override_annotations_and_the_highest_risk_wins():
    settings = RiskSettings(read=("bank_*",), destructive=("bank_wire",))
    assert get_tool_risk("bank_wire", settings, ToolDefinition("bank_wire", read_only=True)) == "destructive"
    assert get_tool_risk("bank_delete_draft", settings) == "read"
