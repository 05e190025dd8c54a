{{- /* A migration that fails ends the upgrade before any pod is replaced. */}}
{{- $job := dict "top" . "name" "migrate" "id" (printf "%s-migrate" .Release.Name) "own" .Values.defaults }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "berth.metadata" $job | nindent 2 }}
  annotations: {{ toJson $hook }}
spec:
  backoffLimit: 1
  template:
    metadata:
      labels:
        {{- include "berth.selector" $job | nindent 8 }}
      annotations: {{ toJson .Values.defaults.podAnnotations }}
    spec:
      {{- include "berth.pod" $job | nindent 6 }}
      restartPolicy: Never
      volumes: {{ toJson .Values.defaults.volumes }}
      containers:
        {{- range $name, $needs := include "berth.needs" . | fromYaml }}
        {{- if has "BERTH_DATABASE_URL" $needs.required }}
        - name: {{ $name }}
          {{- include "berth.container" $job | nindent 10 }}
          command: [berth-{{ $name }}, migrate]
          resources:
            requests: { cpu: 10m, memory: 32Mi }
          volumeMounts: {{ toJson $.Values.defaults.volumeMounts }}
          env:
            {{- include "berth.variables" $.Values.defaults.settings | indent 12 }}
            - name: BERTH_DATABASE_URL
              valueFrom:
                secretKeyRef: { name: {{ quote $.Values.secret }}, key: BERTH_DATABASE_URL }
        {{- end }}
        {{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "berth.metadata" $job | nindent 2 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "-1") $hook | toJson }}
spec:
  podSelector:
    matchLabels:
      {{- include "berth.selector" $job | nindent 6 }}
  policyTypes: [Ingress, Egress]
  egress:
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    - to: {{ toJson .Values.networkPolicy.stores }}
{{- end }}
