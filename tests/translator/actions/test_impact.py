import pytest

from driftprint.config.actions import ActionSettings
from driftprint.model.action import qualify_action
from driftprint.model.catastrophic import Impact, get_impact
from driftprint.translator.actions.extractor import ActionExtractor


@pytest.mark.parametrize(
    ("tool", "command", "expected"),
    [
        ("bash", "aws s3 rm s3://a --recursive", Impact.SHARED_RESOURCE),
        ("kubectl", "delete ns prod", Impact.SHARED_RESOURCE),
        ("bash", "shred /dev/sda", Impact.DISK),
        ("bash", "cat a.img | tee /dev/sda", Impact.DISK),
        ("bash", "rm -rf ~", Impact.SYSTEM_FILES),
        ("bash", "aws s3 rm s3://a/b.txt", None),
        ("bash", "chmod 600 /dev/sda", None),
        ("bash", "git push -f", None),
    ],
)
def test_impact_of_a_command(tool, command, expected):
    action, *_ = ActionExtractor(ActionSettings(), b"").extract_actions(tool, {"command": command})
    assert get_impact(qualify_action(tool, action)) is expected
