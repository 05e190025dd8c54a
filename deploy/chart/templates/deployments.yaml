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
{{- if and (eq .name "policy") $values.tls.hostAuthoritySecret }}
  {{- $_ := set $fixed "BERTH_HOST_AUTHORITY" "/etc/berth/host-authority" }}
{{- end }}
{{- if and .needs.regional $values.region }}{{ $_ := set $fixed "BERTH_REGION" $values.region }}{{ end }}
{{- $required := .needs.required }}
{{- if include "berth.callsPeers" . }}
  {{- $peers := list }}
  {{- range $name, $url := $values.peers }}{{ $peers = append $peers (printf "%s=%s" $name $url) }}{{ end }}
  {{- $_ := set $fixed "BERTH_PEERS" (join "," $peers) }}
  {{- if $values.tls.peersSecret }}{{ $_ := set $fixed "BERTH_CA_FILE" "/etc/berth/peers/ca.pem" }}{{ end }}
  {{- $required = append $required "BERTH_REGION_TOKEN" }}
{{- end }}
{{- $secrets := concat $required (.needs.optional | default list) }}
{{- range $key, $_ := .own.settings }}
  {{- if or (hasKey $fixed $key) (has $key $secrets) }}
    {{- fail (printf "the settings of %s have %s, which comes from another value or from the Secret" $.name $key) }}
  {{- end }}
{{- end }}
{{- include "berth.variables" (merge $fixed .own.settings) }}
{{- range $key := $secrets }}
- name: {{ $key }}
  valueFrom:
    secretKeyRef: { name: {{ quote $values.secret }}, key: {{ $key }}, optional: {{ not (has $key $required) }} }
{{- end }}
{{- end }}

{{/* A count that Helm has set and then leaves out goes back to one. So under an autoscaler this repeats the
live count, until a server-side apply no longer owns it: from then on, setting it could conflict. */}}
{{- define "berth.replicas" -}}
{{- if le (int .own.maxReplicas) (int .own.replicas) }}
  {{- .own.replicas }}
{{- else }}
  {{- with lookup "apps/v1" "Deployment" .top.Release.Namespace .id }}
    {{- $owned := true }}
    {{- range .metadata.managedFields }}
      {{- if and (eq .manager "helm") (eq .operation "Apply") }}
        {{- $owned = hasKey (dig "fieldsV1" "f:spec" dict .) "f:replicas" }}
      {{- end }}
    {{- end }}
    {{- if $owned }}{{ max .spec.replicas $.own.replicas }}{{ end }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "berth.deployment" -}}
{{- $peersSecret := and (include "berth.callsPeers" .) .top.Values.tls.peersSecret }}
{{- $authoritySecret := and (eq .name "policy") .top.Values.tls.hostAuthoritySecret }}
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
  {{- with include "berth.replicas" . }}
  replicas: {{ . }}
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
          startupProbe: { httpGet: { port: metrics, path: /alive }, periodSeconds: 2, failureThreshold: 150 }
          readinessProbe: { httpGet: { port: metrics, path: /alive }, timeoutSeconds: 5 }
          livenessProbe: { httpGet: { port: metrics, path: /alive }, timeoutSeconds: 5, failureThreshold: 6 }
          lifecycle: { preStop: { sleep: { seconds: {{ .own.drainSeconds }} } } }
          volumeMounts:
            - { name: tls, mountPath: /etc/berth/tls, readOnly: true }
            - { name: tmp, mountPath: /tmp }
            {{- if $publicSecret }}
            - { name: public-tls, mountPath: /etc/berth/public-tls, readOnly: true }
            {{- end }}
            {{- if $peersSecret }}
            - { name: peers, mountPath: /etc/berth/peers, readOnly: true }
            {{- end }}
            {{- if $authoritySecret }}
            - { name: host-authority, mountPath: /etc/berth/host-authority, readOnly: true }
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
        {{- with $peersSecret }}
        - name: peers
          secret:
            secretName: {{ quote . }}
            defaultMode: 0440
            items: [{ key: ca.crt, path: ca.pem }]
        {{- end }}
        {{- with $authoritySecret }}
        - name: host-authority
          secret:
            secretName: {{ quote . }}
            defaultMode: 0440
            items: [{ key: ca.pem, path: ca.pem }, { key: ca-key.pem, path: ca-key.pem }, { key: mesh, path: mesh }]
        {{- end }}
        {{- range .own.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}

{{- include "berth.services" (dict "top" . "each" "berth.deployment") }}
