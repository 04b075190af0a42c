"""The Kubernetes controller: it keeps AgentProfiles up to date, evaluates changes, and serves the webhook."""
