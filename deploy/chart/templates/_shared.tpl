{{/* The services, and the keys of the Secret that each needs. Those in `optional` may be missing from it.
A `regional` service calls the other regions. */}}
{{- define "berth.needs" -}}
gateway:
  required: [BERTH_REDIS_URL]
policy:
  required: [BERTH_DATABASE_URL, BERTH_REDIS_URL, BERTH_ADMIN_TOKEN, BERTH_MASTER_KEY]
  optional: [BERTH_OLD_MASTER_KEYS]
  regional: true
scheduler:
  required: [BERTH_DATABASE_URL, BERTH_REDIS_URL]
volume:
  required: [BERTH_DATABASE_URL]
  regional: true
snapshot:
  required: [BERTH_DATABASE_URL, BERTH_MASTER_KEY]
  optional: [BERTH_OLD_MASTER_KEYS, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY]
  regional: true
data-mount:
  required: [BERTH_DATABASE_URL]
  optional: [AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY]
{{- end }}

{{/* Renders the template `each` once for every service, whose name and values it finds in `name` and `own`. */}}
{{- define "berth.services" -}}
{{- range $name, $needs := include "berth.needs" . | fromYaml }}
{{- $own := mergeOverwrite (deepCopy $.top.Values.defaults) (get $.top.Values.services $name | default dict) }}
{{- $id := printf "%s-%s" $.top.Release.Name $name }}
{{ include $.each (dict "top" $.top "name" $name "id" $id "own" $own "needs" $needs) }}
{{- end }}
{{- end }}

{{/* Not empty if this service has another region to call. */}}
{{- define "berth.callsPeers" -}}
{{- if and .needs.regional (omit (.top.Values.peers | default dict) (.top.Values.region | default "")) }}true{{ end }}
{{- end }}

{{- define "berth.mesh" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .top.Release.Name | quote }}
{{- end }}

{{- define "berth.selector" -}}
{{ include "berth.mesh" . }}
app.kubernetes.io/component: {{ .name }}
{{- end }}

{{- define "berth.metadata" -}}
name: {{ .id }}
namespace: {{ .top.Release.Namespace | quote }}
labels:
  {{- include "berth.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .top.Chart.AppVersion | quote }}
{{- end }}

{{/* What every pod has: no root, and nothing of the cluster's API. */}}
{{- define "berth.pod" -}}
automountServiceAccountToken: false
# Their names would begin with BERTH_, as settings do.
enableServiceLinks: false
imagePullSecrets: {{ toJson .top.Values.image.pullSecrets }}
nodeSelector: {{ toJson .own.nodeSelector }}
tolerations: {{ toJson .own.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65534
  runAsGroup: 65534
  fsGroup: 65534
  seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- define "berth.container" -}}
{{- $image := .top.Values.image -}}
image: {{ printf "%s:%s" $image.repository ($image.tag | default .top.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{/* Kubernetes would expand $(NAME), and halve each pair of dollars. */}}
{{- define "berth.variables" }}
{{- range $key, $value := . }}
- { name: {{ quote $key }}, value: {{ $value | replace "$" "$$" | toJson }} }
{{- end }}
{{- end }}
