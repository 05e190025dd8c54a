{{- /* A rule with no peers allows everybody, so each list that may be empty has a `with`. */}}
{{- define "berth.network" -}}
{{- $peers := .top.Values.networkPolicy }}
{{- $mesh := dict "podSelector" (dict "matchLabels" (include "berth.mesh" . | fromYaml)) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- if ne .name "gateway" }}
    - { from: {{ append $peers.hosts $mesh | toJson }}, ports: [{ port: 7700 }] }
    {{- else if $peers.clients }}
    - { from: {{ toJson $peers.clients }}, ports: [{ port: 7700 }, { port: 7780 }] }
    {{- end }}
    {{- with $peers.monitors }}
    - { from: {{ toJson . }}, ports: [{ port: 7790 }] }
    {{- end }}
  egress:
    {{- if eq .name "data-mount" }}
    # Tenants' buckets may be anywhere. The service itself refuses private addresses.
    - {}
    {{- else }}
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    - { to: [{{ toJson $mesh }}], ports: [{ port: 7700 }] }
    - to: {{ concat $peers.hosts $peers.stores | toJson }}
    {{- if include "berth.callsPeers" . }}
    {{- if not $peers.peers }}{{ fail "networkPolicy.peers must have the addresses of the other regions' gateways" }}{{ end }}
    - to: {{ toJson $peers.peers }}
    {{- end }}
    {{- end }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- include "berth.services" (dict "top" . "each" "berth.network") }}
{{- end }}
