"""Handlers of the JSON API. Each handler's docstring and return type are also its OpenAPI description."""
