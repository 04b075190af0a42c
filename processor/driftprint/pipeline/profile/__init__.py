"""The profile stage: routes each run to a profile of its agent, scores it and reports findings."""
