import json
import socket
from textwrap import dedent

import pytest

from driftprint.evaluators import providers
from driftprint.model.content import ToolPayload
from tests.support.evaluators import evaluate_contents, install_plugin, make_content, parse_settings
from tests.support.programs import require_program

pytestmark = pytest.mark.slow

SECRET = "hunter2-marker"


@pytest.fixture
def configure_script(tmp_path):
    def configure(source, fields=""):
        (tmp_path / "judge.py").write_text(f"import json, os, sys, time\n{dedent(source)}")
        return parse_settings(tmp_path, f"evaluators: {{providers: [{{type: code, path: judge.py, {fields}}}]}}")

    return configure


@pytest.fixture
def configure_plugin(tmp_path, monkeypatch):
    def configure(source, fields=""):
        name = install_plugin(tmp_path, monkeypatch, source)
        return parse_settings(tmp_path, f"evaluators: {{providers: [{{type: plugin, entry_point: {name}, {fields}}}]}}")

    return configure


def test_a_script_gets_the_run_in_the_agentevals_protocol(configure_script, tmp_path):
    request_file = tmp_path / "request_file.json"
    settings = configure_script(
        f"open({str(request_file)!r}, 'w').write(sys.stdin.read()); print(json.dumps({{'score': 0.75}}, indent=2))",
        "name: tone, threshold: 0.7, config: {style: formal}",
    )
    payload = ToolPayload("look", "call_1", {"table": "users"}, {"rows": 3}, False)
    [evaluation] = evaluate_contents(settings, make_content("Done.", "Go.", [payload]))
    assert (evaluation.name, evaluation.passed, evaluation.score) == ("tone", True, 0.75)

    request = json.loads(request_file.read_text())
    [invocation] = request.pop("invocations")
    assert request == {
        "protocol_version": "1.1",
        "metric_name": "tone",
        "threshold": 0.7,
        "config": {"style": "formal"},
        "expected_invocations": None,
    }
    assert (invocation["user_content"], invocation["final_response"]) == ("Go.", "Done.")
    assert invocation["trace_id"] == evaluation.trace_id.hex()
    assert invocation["intermediate_steps"] == {
        "tool_calls": [{"name": "look", "args": {"table": "users"}, "id": "call_1"}],
        "tool_responses": [
            {"name": "look", "output": '{"rows":3}', "response": {"rows": 3}, "status": None, "id": "call_1"}
        ],
    }


def test_a_script_can_be_javascript(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", require_program("node").removesuffix("node"), prepend=":")
    source = "const run = JSON.parse(require('fs').readFileSync(0)).invocations[0];"
    (tmp_path / "judge.js").write_text(source + "console.log(JSON.stringify({score: +(run.final_response == 'Yes')}))")
    settings = parse_settings(tmp_path, "evaluators: {providers: [{type: code, path: judge.js}]}")
    assert [
        evaluation.passed for evaluation in evaluate_contents(settings, make_content("Yes"), make_content("No"))
    ] == [True, False]


@pytest.mark.parametrize(
    ("result", "passed"),
    [
        ({"score": 0.5}, True),
        ({"score": 0.4, "status": None, "per_invocation_scores": [0.4], "newer_field": 1}, False),
        ({"score": 1, "status": "FAILED"}, False),
        ({"score": 0, "status": "NOT_EVALUATED"}, None),
    ],
)
def test_status_overrides_the_threshold(configure_script, result, passed):
    [evaluation] = evaluate_contents(
        configure_script(f"print(json.dumps({result}))"), make_content("a long answer " * 50_000)
    )
    assert (evaluation.passed, evaluation.error_type) == (passed, None)


@pytest.mark.parametrize(
    ("source", "error_type"),
    [
        ("raise ValueError(sys.stdin.read())", "crashed"),
        ("print('{\"score\": 1}'); sys.exit(3)", "crashed"),
        ("pass", "bad_output"),
        ("print(sys.stdin.read())", "bad_output"),
        ("print('{\"score\": 7}')", "bad_output"),
        (f"print(json.dumps({{'score': 1, 'status': '{SECRET}'}}))", "bad_output"),
        ("while True: print('x' * 9999)", "bad_output"),
    ],
)
def test_a_broken_script_gives_an_error_type_and_no_text(configure_script, source, error_type):
    [evaluation] = evaluate_contents(configure_script(source), make_content(SECRET))
    assert (evaluation.passed, evaluation.score, evaluation.error_type) == (None, None, error_type)
    assert SECRET not in evaluation.explanation


def test_repeated_timeouts_open_the_circuit_breaker(configure_script):
    evaluations = evaluate_contents(configure_script("time.sleep(600)", "timeout: 0.1"), *[make_content()] * 5)
    assert [evaluation.error_type for evaluation in evaluations] == [
        "timeout"
    ] * providers.CIRCUIT_BREAKER_THRESHOLD + ["suspended"] * 2


def test_child_processes_are_terminated_with_the_script(configure_script):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        source = f"""
            import socket
            connection = socket.create_connection({listener.getsockname()})
            time.sleep(600) if os.fork() == 0 else print('{{"score": 1}}')
        """
        [evaluation] = evaluate_contents(configure_script(source), make_content())
        with listener.accept()[0] as connection:
            connection.settimeout(60)
            assert (evaluation.passed, connection.recv(1)) == (True, b"")


@pytest.mark.parametrize("ending", ["print(json.dumps({'score': 0, 'details': {'saw': text}}))", "sys.exit(text)"])
def test_details_are_shown_only_with_keep_details(configure_script, ending):
    source = f"text = json.load(sys.stdin)['invocations'][0]['final_response']; {ending}"
    assert SECRET not in evaluate_contents(configure_script(source), make_content(SECRET))[0].explanation
    assert (
        SECRET in evaluate_contents(configure_script(source, "keep_details: true"), make_content(SECRET))[0].explanation
    )


def test_a_script_runs_only_when_its_needs_are_met(configure_script):
    source = (
        "print(json.dumps({'score': len(json.load(sys.stdin)['invocations'][0]['intermediate_steps']['tool_calls'])}))"
    )
    assert evaluate_contents(configure_script(source), None)[0].passed is None
    assert evaluate_contents(configure_script(source, "needs: [tool_calls]"), None)[0].passed is True
    assert evaluate_contents(configure_script(source, "needs: [tool_results]"), make_content())[0].explanation == (
        "Tool results were not captured."
    )


def test_driftprint_environment_variables_are_hidden_from_providers(configure_script, monkeypatch):
    settings = configure_script("print(json.dumps({'score': int('DRIFTPRINT_TOKEN' not in os.environ)}))")
    monkeypatch.setenv("DRIFTPRINT_TOKEN", "made-up")
    assert evaluate_contents(settings, make_content())[0].passed is True


UNRELIABLE_PLUGIN = """
    import os, time
    import numpy

    class Judge:
        needs = ("answer",)

        def __init__(self, config):
            self.calls, self.step = 0, config["step"]

        def evaluate(self, invocation):
            self.calls += 1
            print("thinking about", invocation.final_response)
            match invocation.final_response.split()[0]:
                case "raise":
                    raise KeyError(invocation.final_response)
                case "exit":
                    os._exit(9)
                case "hang":
                    time.sleep(600)
                case "nothing":
                    return None
            return Result(numpy.float32(self.calls * self.step), details={"saw": invocation.final_response})
"""


def test_a_plugin_is_reused_and_restarted_after_a_failure(configure_plugin, capfd):
    answers = ["fine", "raise", "fine", "exit", "fine", "nothing", "fine"]
    contents = [make_content(f"{answer} {SECRET}") for answer in answers]
    evaluations = evaluate_contents(configure_plugin(UNRELIABLE_PLUGIN, "config: {step: 0.25}"), *contents, None)
    assert [evaluation.error_type or evaluation.score for evaluation in evaluations] == [
        *(0.25, "KeyError", 0.75, "crashed", 0.25, "bad_output", 0.25),
        None,
    ]
    assert SECRET not in repr(evaluations) + "".join(capfd.readouterr())


def test_a_plugin_that_hangs_is_terminated(configure_plugin):
    [evaluation] = evaluate_contents(
        configure_plugin(UNRELIABLE_PLUGIN, "config: {step: 1}, timeout: 0.1"), make_content("hang")
    )
    assert evaluation.error_type == "timeout"


def test_a_plugin_that_fails_to_load_reports_stderr_with_keep_details(configure_plugin):
    [evaluation] = evaluate_contents(configure_plugin("import not_installed", "keep_details: true"), make_content())
    assert evaluation.error_type == "start_failed"
    assert "No module named 'not_installed'" in evaluation.explanation
