"""The Kafka worker, which runs the pipeline's stages on Quix Streams."""
