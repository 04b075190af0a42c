# Empty on purpose: there is no default token, and the pod waits until `send-token`, `read-token` and `change-token`
# are here. docs/deployment.md has the command. Applying this file again keeps them.
apiVersion: v1
kind: Secret
metadata:
  name: driftprint
type: Opaque
