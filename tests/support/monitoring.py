"""The service behind a path prefix, with a real Prometheus and Alertmanager that load the shipped files."""

import json
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml

from tests.support.browser import serve_proxy
from tests.support.daemons import run_daemon, try_get
from tests.support.programs import ROOT, find_free_address, require_program
from tests.support.service import ServiceProcess

CONFIG_DIRECTORY = ROOT / "config/prometheus"


@dataclass
class MonitoringStack:
    service: ServiceProcess
    pages_url: str
    prometheus: str
    alertmanager: str
    notifications: list
    """The path and body of each request from Alertmanager. A path is `/RECEIVER/INTEGRATION`."""

    def call_api(self, path, **parameters):
        response = try_get(f"{self.prometheus}/api/v1/{path}", params=parameters)
        assert response, f"Prometheus refused {parameters}"
        return response.json()["data"]

    def query_values(self, query):
        return [
            value for series in self.call_api("query", query=query)["result"] if (value := series["value"][1]) != "NaN"
        ]

    def get_firing_alerts(self):
        """Return the start time of each firing alert, by alert name, agent and subject."""
        alerts = [alert for alert in self.call_api("alerts")["alerts"] if alert["state"] == "firing"]
        return {_get_alert_key(alert): alert["activeAt"] for alert in alerts}

    def get_routed_alerts(self, receiver, inhibited=False):
        """Return the annotations of each alert in Alertmanager, by alert name, agent and subject."""
        parameters = {"receiver": receiver, "active": not inhibited, "inhibited": inhibited}
        alerts = try_get(f"{self.alertmanager}/api/v2/alerts", params=parameters).json()
        return {_get_alert_key(alert): alert["annotations"] for alert in alerts}

    def list_notifications(self, path, text):
        """Return the bodies that were posted to `path` and contain `text`."""
        return [body for each, body in self.notifications if each == path and text in json.dumps(body)]


@contextmanager
def run_monitoring(directory, settings, load_runs):
    """Yield a `MonitoringStack`. `load_runs` is called with the service before the first scrape."""
    programs = {name: require_program(name) for name in ("prometheus", "prometheus-alertmanager")}
    with ExitStack() as exit_stack:
        service = ServiceProcess(directory / "service")
        pages_url = exit_stack.enter_context(serve_proxy(service.get_url(""), "/ops/driftprint"))
        service.config_path.write_text(yaml.safe_dump(settings | {"pages": {"url": pages_url}}))
        load_runs(exit_stack.enter_context(service))
        receiver_url, notifications = exit_stack.enter_context(_serve_receiver())

        def start_program(name, config, *flags):
            address, config_path = find_free_address(), directory / f"{name}.yaml"
            config_path.write_text(yaml.safe_dump(config))
            command = [programs[name], f"--web.listen-address={address}", f"--config.file={config_path}", *flags]
            exit_stack.enter_context(
                run_daemon(command, directory / f"{name}.log", lambda: try_get(f"http://{address}/-/ready"))
            )
            return address

        alertmanager = start_program(
            "prometheus-alertmanager",
            _build_alertmanager_config(receiver_url),
            f"--storage.path={directory / 'alerts'}",
            "--cluster.listen-address=",
        )
        prometheus = start_program(
            "prometheus",
            _build_prometheus_config(service.web, alertmanager),
            f"--storage.tsdb.path={directory / 'series'}",
            "--enable-feature=exemplar-storage",
        )
        yield MonitoringStack(service, pages_url, f"http://{prometheus}", f"http://{alertmanager}", notifications)


def _get_alert_key(alert):
    return tuple(alert["labels"].get(name) for name in ("alertname", "agent", "subject"))


def _build_prometheus_config(target, alertmanager):
    config = yaml.safe_load((CONFIG_DIRECTORY / "prometheus.yaml").read_text())
    config["global"] = {"scrape_interval": "2s", "evaluation_interval": "2s"}
    config["rule_files"] = [str(CONFIG_DIRECTORY / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [target]}]
    return config | {"alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]}}


def _build_alertmanager_config(receiver_url):
    """Point every integration at `receiver_url`, and add one that uses the plain text templates."""
    config = yaml.safe_load((CONFIG_DIRECTORY / "alertmanager.yaml").read_text())
    config["templates"] = [str(CONFIG_DIRECTORY / name) for name in config["templates"]]
    config["route"] |= {"group_wait": "1s", "group_interval": "1s"}
    config["receivers"][0]["pagerduty_configs"] = [
        {
            "routing_key": "test",
            "description": '{{ template "driftprint.title" . }}',
            "details": {"firing": '{{ template "driftprint.text" . }}'},
        }
    ]
    for receiver in config["receivers"]:
        for key in receiver.keys() - {"name"}:
            url = f"{receiver_url}/{receiver['name']}/{key.removesuffix('_configs')}"
            receiver[key] = [each | {"api_url" if key == "slack_configs" else "url": url} for each in receiver[key]]
    return config


@contextmanager
def _serve_receiver():
    notifications = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            notifications.append((self.path, json.loads(self.rfile.read(int(self.headers["content-length"])))))
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(b"ok")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", notifications
        finally:
            server.shutdown()
