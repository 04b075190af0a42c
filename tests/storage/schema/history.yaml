namespace: String
agent: String
service: String
trace_id: String
span_id: String
conversation_id: String
sample_key: UInt32
start: Datetime(time_unit='ns', time_zone='UTC')
end: Datetime(time_unit='ns', time_zone='UTC')
fingerprint: String
profile: String
baseline_id: String
incident_id: String
surprise: Float64
label: String
similarity: Float64
mode_id: String
mode_name: String
explanation: String
severity: String
causes: String
tools: List(String)
actions: List(String)
failed: Boolean
path: String
model_calls: Int64
input_tokens: Int64
output_tokens: Int64
reasoning_tokens: Int64
turn_input_tokens: List(Int64)
turn_output_tokens: List(Int64)
turn_vendors: 'List(Struct({''requested_model'': String, ''resolved_model'': String, ''fingerprint'': String, ''server'': String}))'
turn_response_ids: List(String)
answer: String
destinations: String
segment: String
