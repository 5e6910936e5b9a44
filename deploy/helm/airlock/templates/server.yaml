{{- if .Values.server.enabled }}
{{- if not (has "pids" .Values.waive) }}
{{- fail "a pod cannot limit its own processes, so no session could start; set podPidsLimit on the nodes' kubelets, then add --set 'waive={pids}'" }}
{{- end }}
{{- $scheme := .Values.server.tlsSecret | empty | ternary "HTTP" "HTTPS" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "airlock.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ include "airlock.sandboxNamespace" . | quote }}
  labels:
    {{- include "airlock.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name | quote }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "airlock.labels" . | nindent 4 }}
data:
  config.toml: {{ .Values.settings | quote }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "airlock.labels" . | nindent 4 }}
spec:
  type: {{ .Values.server.service.type }}
  selector:
    {{- include "airlock.selector" . | nindent 4 }}
  ports:
    - {name: api, port: {{ .Values.server.service.port }}, targetPort: api}
---
# One server owns the database. A StatefulSet never runs two, and keeps the volume at uninstall.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "airlock.labels" . | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ .Release.Name | quote }}
  podManagementPolicy: Parallel # an upgrade can replace a server that does not start
  selector:
    matchLabels:
      {{- include "airlock.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "airlock.labels" . | nindent 8 }}
      annotations:
        airlock.run/settings: {{ sha256sum .Values.settings | quote }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      enableServiceLinks: false # they would be AIRLOCK_* variables
      terminationGracePeriodSeconds: 15
      nodeSelector: {{ toJson .Values.server.nodeSelector }}
      tolerations: {{ toJson .Values.server.tolerations }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: {{ include "airlock.image" . | quote }}
          command: [airlock, serve, --config, /settings/config.toml]
          env:
            {{- range $name, $value := include "airlock.env" . | fromYaml }}
            {{- if $value }}
            - {name: {{ $name }}, value: {{ quote $value }}}
            {{- end }}
            {{- end }}
          {{- with .Values.server.envSecrets }}
          envFrom:
            {{- range . }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          {{- end }}
          ports:
            - {name: api, containerPort: 7420}
          startupProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 1
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{ toJson .Values.server.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: settings, mountPath: /settings}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.server.tlsSecret }}
            - {name: tls, mountPath: /tls}
            {{- end }}
      volumes:
        - {name: settings, configMap: {name: {{ .Release.Name | quote }}}}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.server.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.server.storage.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.server.storage.size }}}
{{- end }}
