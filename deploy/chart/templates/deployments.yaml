{{- define "berth.env" -}}
{{- $values := .top.Values }}
{{- $fixed := dict "BERTH_LISTEN" "0.0.0.0:7700" "BERTH_METRICS_LISTEN" "0.0.0.0:7790" "BERTH_TLS_DIR" "/etc/berth/tls" }}
{{- range $peer := without (include "berth.needs" . | fromYaml | keys) "gateway" }}
  {{- $url := printf "http://%s-%s:7700" $.top.Release.Name $peer }}
  {{- $_ := set $fixed (printf "BERTH_%s_URL" ($peer | upper | replace "-" "_")) $url }}
{{- end }}
{{- if has .name (list "snapshot" "data-mount") }}
  {{- $_ := set $fixed "BERTH_OBJECT_STORE" $values.objectStore.url }}
  {{- with $values.objectStore.endpoint }}{{ $_ := set $fixed "BERTH_OBJECT_STORE_ENDPOINT" . }}{{ end }}
{{- else if and (eq .name "policy") $values.previewUrl }}
  {{- $_ := set $fixed "BERTH_PREVIEW_URL" $values.previewUrl }}
{{- else if eq .name "gateway" }}
  {{- if $values.previewUrl }}{{ $_ := set $fixed "BERTH_PREVIEW_LISTEN" "0.0.0.0:7780" }}{{ end }}
  {{- if $values.tls.publicSecret }}{{ $_ := set $fixed "BERTH_PUBLIC_TLS_DIR" "/etc/berth/public-tls" }}{{ end }}
{{- end }}
{{- $secrets := concat .needs.required (.needs.optional | default list) }}
{{- range $key, $_ := .own.settings }}
  {{- if or (hasKey $fixed $key) (has $key $secrets) }}
    {{- fail (printf "the settings of %s have %s, which comes from another value or from the Secret" $.name $key) }}
  {{- end }}
{{- end }}
{{- include "berth.variables" (merge $fixed .own.settings) }}
{{- range $key := $secrets }}
- name: {{ $key }}
  valueFrom:
    secretKeyRef: { name: {{ quote $values.secret }}, key: {{ $key }}, optional: {{ not (has $key $.needs.required) }} }
{{- end }}
{{- end }}

{{- define "berth.deployment" -}}
{{- $publicSecret := and (eq .name "gateway") .top.Values.tls.publicSecret }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
  annotations: {{ toJson .own.accountAnnotations }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  {{- if le (int .own.maxReplicas) (int .own.replicas) }}
  replicas: {{ .own.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "berth.selector" . | nindent 8 }}
      annotations: {{ toJson .own.podAnnotations }}
    spec:
      {{- include "berth.pod" . | nindent 6 }}
      serviceAccountName: {{ .id }}
      terminationGracePeriodSeconds: {{ add .own.drainSeconds 60 }}
      topologySpreadConstraints:
        {{- range $key := list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ $key }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "berth.selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: {{ .name }}
          {{- include "berth.container" . | nindent 10 }}
          command: [berth-{{ .name }}]
          resources: {{ toJson .own.resources }}
          env:
            {{- include "berth.env" . | trim | nindent 12 }}
          ports:
            - { name: grpc, containerPort: 7700 }
            - { name: metrics, containerPort: 7790 }
          # The port of gRPC is open before a service is ready, and its health check takes a certificate.
          startupProbe: { httpGet: { port: metrics, path: /metrics }, periodSeconds: 2, failureThreshold: 150 }
          readinessProbe: { httpGet: { port: metrics, path: /metrics }, timeoutSeconds: 5 }
          livenessProbe: { httpGet: { port: metrics, path: /metrics }, timeoutSeconds: 5, failureThreshold: 6 }
          lifecycle: { preStop: { sleep: { seconds: {{ .own.drainSeconds }} } } }
          volumeMounts:
            - { name: tls, mountPath: /etc/berth/tls, readOnly: true }
            - { name: tmp, mountPath: /tmp }
            {{- if $publicSecret }}
            - { name: public-tls, mountPath: /etc/berth/public-tls, readOnly: true }
            {{- end }}
            {{- range .own.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: tls
          secret:
            secretName: {{ .id }}-tls
            defaultMode: 0440
            items: [{ key: ca.crt, path: ca.pem }, { key: tls.crt, path: cert.pem }, { key: tls.key, path: key.pem }]
        - { name: tmp, emptyDir: {} }
        {{- with $publicSecret }}
        - name: public-tls
          secret:
            secretName: {{ quote . }}
            defaultMode: 0440
            items: [{ key: tls.crt, path: cert.pem }, { key: tls.key, path: key.pem }]
        {{- end }}
        {{- range .own.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}

{{- include "berth.services" (dict "top" . "each" "berth.deployment") }}
