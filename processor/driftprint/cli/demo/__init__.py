"""The implementation of `driftprint demo`: scripted agents send traces through the OpenTelemetry SDK to the service."""
