apiVersion: kagent.dev/v1alpha2
kind: Agent
metadata: {name: migrator, namespace: kagent}
spec:
  description: Migrates databases.
  declarative:
    modelConfig: main
    systemMessage: |
      You migrate databases.
      {{include "team/safety"}}
    promptTemplate:
      dataSources: [{kind: ConfigMap, name: prompts, alias: team}]
    tools:
      - type: McpServer
        mcpServer: {name: database, kind: RemoteMCPServer, toolNames: [inspect_schema, create_backup]}
      - type: Agent
        agent: {name: reviewer}
    deployment:
      replicas: 1
      resources: {limits: {memory: 1Gi}}
      env:
        - {name: LOG_LEVEL, value: info}
        - {name: DB_PASSWORD, value: hunter2}
        - {name: FALLBACK_MODEL, valueFrom: {configMapKeyRef: {name: prompts, key: fallback}}}
---
apiVersion: kagent.dev/v1alpha2
kind: Agent
metadata: {name: reviewer, namespace: kagent}
spec:
  description: Reviews plans.
  declarative:
    systemMessageFrom: {type: Secret, name: review, key: prompt}
    tools:
      - mcpServer: {name: linter}
    deployment: {resources: {limits: {cpu: 500m}}}
---
apiVersion: kagent.dev/v1alpha2
kind: ModelConfig
metadata: {name: main, namespace: kagent}
spec:
  model: gpt-4o
  apiKeySecret: key-one
  openAI: {temperature: "0.2", baseUrl: "https://gateway.example/v1"}
---
apiVersion: kagent.dev/v1alpha2
kind: RemoteMCPServer
metadata: {name: database, namespace: kagent}
spec: {url: "http://database.example/mcp", timeout: 30s}
status:
  discoveredTools:
    - {name: inspect_schema, description: Lists columns.}
    - {name: vacuum, description: Frees space.}
---
apiVersion: kagent.dev/v1alpha1
kind: MCPServer
metadata: {name: linter, namespace: kagent}
spec: {deployment: {image: "linter:1", port: 3000}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: prompts, namespace: kagent}
data: {safety: Always back up., tone: Be brief., fallback: small}
---
apiVersion: v1
kind: Secret
metadata: {name: review, namespace: kagent}
stringData: {prompt: Be strict.}
