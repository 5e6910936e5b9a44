{{- $namespace := include "airlock.sandboxNamespace" . }}
{{- if .Values.sandboxes.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace | quote }}
  labels:
    {{- include "airlock.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: restricted
  annotations:
    helm.sh/resource-policy: keep # it holds the workspaces
{{- end }}
---
# Sandboxes need no network: the server reaches them through the API server.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-deny-all
  namespace: {{ $namespace | quote }}
  labels:
    {{- include "airlock.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep # sandboxes outlive their server
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/managed-by: airlock}
  policyTypes: [Ingress, Egress]
---
# The canary admits everyone, so that only a sandbox's own policy can keep it away.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-canary
  namespace: {{ $namespace | quote }}
  labels:
    {{- include "airlock.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {airlock.run/role: canary}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 7421}]
  egress:
    - ports: [{port: 7421}]
      to:
        - podSelector:
            matchLabels: {airlock.run/role: canary}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ $namespace | quote }}
  labels:
    {{- include "airlock.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]} # a WebSocket takes both
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, list, patch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
{{- with .Values.sandboxes.quota }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ $.Release.Name | quote }}
  namespace: {{ $namespace | quote }}
  labels:
    {{- include "airlock.labels" $ | nindent 4 }}
spec:
  hard: {{ toJson . }}
{{- end }}
