"""Lists the endpoints of all resources."""

from driftprint.server.web.api import agents, baselines, decisions, findings, forensics, runs

ENDPOINTS = [
    endpoint
    for module in (agents, findings, runs, forensics, baselines, decisions)
    for endpoint in module.router.endpoints
]
