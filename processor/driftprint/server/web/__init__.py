"""The HTML pages and the JSON API."""
