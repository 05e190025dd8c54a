{{- define "berth.service" -}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
  annotations: {{ toJson .own.service.annotations }}
spec:
  type: {{ .own.service.type }}
  {{- if ne .own.service.type "ClusterIP" }}
  # Keeps the caller's address, by which a network policy judges it.
  externalTrafficPolicy: Local
  {{- end }}
  selector:
    {{- include "berth.selector" . | nindent 4 }}
  ports:
    - name: grpc
      port: 7700
      {{- with .own.service.nodePort }}
      nodePort: {{ . }}
      {{- end }}
    {{- if and (eq .name "gateway") .top.Values.previewUrl }}
    {{- $url := urlParse .top.Values.previewUrl }}
    - name: previews
      port: {{ regexFind ":[0-9]+$" $url.host | trimPrefix ":" | default (eq $url.scheme "https" | ternary 443 80) }}
      targetPort: 7780
    {{- end }}
{{- end }}

{{- include "berth.services" (dict "top" . "each" "berth.service") }}
