"""The data types that all other packages share. Only `content` holds text from a prompt, message or result."""
