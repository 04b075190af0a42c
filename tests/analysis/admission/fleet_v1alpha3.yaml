apiVersion: api.kagent.dev/v1alpha3
kind: Agent
metadata: {name: migrator, namespace: kagent}
spec:
  harnessRef: {name: standard}
  template: {ref: {name: migration}}
  egressPolicyRefs: [{name: outbound}]
---
apiVersion: api.kagent.dev/v1alpha3
kind: AgentTemplate
metadata: {name: migration, namespace: kagent}
spec:
  description: Migrates databases.
  modelConfig: {name: main, namespace: shared}
  systemPrompt: |
    You migrate databases.
    {{include "team/safety"}}
  promptTemplate:
    dataSources: [{name: prompts, alias: team}]
  outputSchemaFrom: {name: prompts, key: schema}
  tools:
    - mcp: {server: {name: database}, tools: [inspect_schema, create_backup]}
    - subAgent: {name: reviewer, description: Reviews plans., templateRef: {name: review}}
---
apiVersion: api.kagent.dev/v1alpha3
kind: AgentTemplate
metadata: {name: review, namespace: kagent}
spec:
  modelConfig: {name: small}
  systemPromptFrom: {name: prompts, key: review}
---
apiVersion: api.kagent.dev/v1alpha3
kind: Harness
metadata: {name: standard, namespace: kagent}
spec:
  kagent:
    compaction: {compactionInterval: 4, summarizer: {modelConfigRef: {name: small}}}
  env: [{name: LOG_LEVEL, value: info}, {name: FALLBACK_MODEL, value: mini}]
  resources: {memory: 1Gi}
  substrate: {workerPoolRef: {name: pool-a}, snapshotPolicy: {location: "s3://snapshots"}}
---
apiVersion: api.kagent.dev/v1alpha3
kind: EgressPolicy
metadata: {name: outbound, namespace: kagent}
spec:
  destinations: [{origin: "https://a.example"}, {origin: "https://b.example"}]
---
apiVersion: api.kagent.dev/v1alpha3
kind: ModelConfig
metadata: {name: main, namespace: shared}
spec:
  model: gpt-4o
  allowedNamespaces: {from: All}
  openAI: {temperature: "0.2"}
---
apiVersion: api.kagent.dev/v1alpha3
kind: ModelConfig
metadata: {name: small, namespace: kagent}
spec:
  provider: Foundry
  model: phi-4
  foundry: {deployment: blue, endpoint: "https://east.example"}
---
apiVersion: api.kagent.dev/v1alpha3
kind: RemoteMCPServer
metadata: {name: database, namespace: kagent}
spec: {description: The database., url: "http://database.example/mcp"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: prompts, namespace: kagent}
data: {safety: Always back up., review: Be strict., schema: '{"type": "object", "required": ["plan"]}'}
