{{- define "berth.certificate" -}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  secretName: {{ .id }}-tls
  issuerRef: {{ toJson .top.Values.tls.issuer }}
  uris: [{{ printf "%s/%s" .top.Values.tls.mesh .name | quote }}]
  usages: [digital signature, server auth, client auth]
  privateKey: { algorithm: ECDSA, encoding: PKCS8, rotationPolicy: Always }
{{- end }}

{{- if .Values.tls.issuer }}
{{- include "berth.services" (dict "top" . "each" "berth.certificate") }}
{{- end }}
