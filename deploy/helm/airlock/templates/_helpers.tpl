{{- define "airlock.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "airlock.sandboxNamespace" -}}
{{- $name := .Values.sandboxes.namespace | default (printf "%s-sandboxes" .Release.Name) }}
{{- if and .Values.server.enabled (eq $name .Release.Namespace) }}
{{- fail "sandboxes.namespace is the release's own, where a pod could mount the server's Secrets and volume; choose another" }}
{{- end }}
{{- $name }}
{{- end }}

{{- define "airlock.selector" -}}
app.kubernetes.io/name: airlock
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "airlock.labels" -}}
{{ include "airlock.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* The server's variables, as a map. Empty ones are left out, so that the settings may give them. */}}
{{- define "airlock.env" -}}
{{- $image := .Values.defaultImage | default (first .Values.images) }}
{{- if contains "*" $image }}
{{- fail (printf "the default image would be the pattern %s; set defaultImage to one image that images allows" $image) }}
{{- end }}
{{- $nodeLabels := list }}
{{- range $key, $value := .Values.sandboxes.nodeSelector }}
{{- $nodeLabels = append $nodeLabels (printf "%s=%s" $key $value) }}
{{- end }}
AIRLOCK_HOME: /state/airlock
AIRLOCK_LISTEN: ":7420"
AIRLOCK_PROVIDERS: kubernetes
AIRLOCK_DEFAULT_PROVIDER: kubernetes
AIRLOCK_IMAGES: {{ join "," .Values.images | quote }}
AIRLOCK_DEFAULT_IMAGE: {{ $image | quote }}
AIRLOCK_WAIVE: {{ join "," .Values.waive | quote }}
AIRLOCK_KUBERNETES_NAMESPACE: {{ include "airlock.sandboxNamespace" . | quote }}
AIRLOCK_KUBERNETES_GUEST_IMAGE: {{ include "airlock.image" . | quote }}
AIRLOCK_KUBERNETES_NODE_SELECTOR: {{ join "," $nodeLabels | quote }}
{{- with .Values.sandboxes }}
AIRLOCK_KUBERNETES_PULL_SECRETS: {{ join "," .pullSecrets | quote }}
AIRLOCK_KUBERNETES_RUNTIME_CLASS: {{ .runtimeClass | quote }}
AIRLOCK_KUBERNETES_STORAGE_CLASS: {{ .storageClass | quote }}
AIRLOCK_KUBERNETES_TOLERATIONS: {{ join "," .tolerations | quote }}
AIRLOCK_KUBERNETES_REQUEST_PERCENT: {{ .requestPercent | int | quote }}
AIRLOCK_KUBERNETES_WARM_PODS: {{ .warmPods | int | quote }}
{{- end }}
{{- if .Values.server.tlsSecret }}
AIRLOCK_TLS_CERT: /tls/tls.crt
AIRLOCK_TLS_KEY: /tls/tls.key
{{- end }}
{{- end }}
