"""Rollout approval: classifies changes of kagent manifests, and signs and verifies profiles."""
