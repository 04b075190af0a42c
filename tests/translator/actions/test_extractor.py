import pytest

from driftprint.config.actions import ActionSettings
from driftprint.model.action import Action, Risk
from driftprint.model.configuration import ToolDefinition
from driftprint.translator.actions.extractor import ActionExtractor


def extract_names(tool, arguments, /, **settings):
    actions = ActionExtractor(ActionSettings(**settings), b"key").extract_actions(tool, arguments)
    return actions and [action.name for action in actions]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("Bash", {"command": "git status", "description": "rm -rf /"}, "git status"),
        ("shell", {"command": ["bash", "-lc", "git push -f"]}, "git push --force"),
        ("terminal", {"commands": ["cd repo", "git status"]}, "git status"),
        ("run_process", {"command": "git", "args": ["reset", "--hard"]}, "git reset --hard"),
        ("diagnose_host", {"cmd": "sudo reboot now"}, "reboot"),
        ("run_code", {"language": "bash", "code": "reboot"}, "reboot"),
        ("kubectl", {"args": "delete ns shop"}, "kubectl delete namespace"),
        ("run_kubectl_command", {"command": "kubectl get pods"}, "kubectl get"),
        ("mcp__ops__helm", {"args": ["uninstall", "shop"]}, "helm uninstall"),
        ("sql_db_query", {"query": "drop table a"}, "DROP TABLE"),
        ("report", {"sql": "select 1"}, "SELECT"),
        ("run_query", {"query": "delete from a"}, "DELETE without WHERE"),
        ("analytics", {"query": "DROP TABLE a"}, "DROP TABLE"),
        ("http_request", {"method": "delete", "url": "https://example.com"}, "DELETE"),
        ("call_api", {"httpMethod": "POST"}, "POST"),
        ("editor", {"command": "view", "path": "a"}, "editor view"),
        ("editor", {"command": "str_replace"}, "editor replace"),
        ("manage_users", {"action": "delete_alice"}, "manage_users delete"),
    ],
)
def test_command_arguments_are_inferred(tool, arguments, expected):
    assert extract_names(tool, arguments) == [expected]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("search_docs", {"query": "DROP TABLE syntax"}),
        ("assistant", {"query": "delete from my calendar"}),
        ("send_email", {"body": "rm -rf /"}),
        ("smart_home", {"command": "dim the lights"}),
        ("python", {"code": "reboot"}),
        ("pay", {"method": "card"}),
        ("git_commit", {"args": "push -f"}),
        ("bash", {"command": "[REDACTED]"}),
        ("bash", {"command": {"nested": 1}}),
    ],
)
def test_other_arguments_have_no_actions(tool, arguments):
    assert extract_names(tool, arguments) is None


def test_declared_enum_selects_an_action_and_undeclared_values_are_dropped():
    extractor = ActionExtractor(ActionSettings(), b"key")
    enums = ("kind", ("list", "purge")), ("status", ("empty", "full", "partial"))
    extractor.declare_tools([ToolDefinition("bins", enums=enums)])
    assert extractor.extract_actions("bins", {"status": "empty", "kind": "purge"}) == (
        Action("bins purge", Risk.DESTRUCTIVE),
        Action("bins empty", None),
    )
    assert extractor.extract_actions("bins", {"status": "secret"}) is None


def test_settings_override_the_inference():
    assert extract_names("ops", {"line": "reboot"}, arguments={"ops.line": "shell"}) == ["reboot"]
    assert extract_names("ops", {"line": "truncate a"}, arguments={"*.line": "sql"}) == ["TRUNCATE"]
    assert extract_names("ops", {"what": "purge"}, arguments={"ops.what": "operation"}) == ["ops purge"]
    assert extract_names("bash", {"command": "reboot"}, arguments={"bash.*": "none"}) is None
