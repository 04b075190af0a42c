"""The OpenTelemetry protocol: signals, protobuf decoding and encoding, and OTLP/JSON."""
