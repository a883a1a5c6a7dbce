{{/* Short enough for the suffixes that KubeRay adds. */}}
{{- define "aqml.name" -}}
{{ .Release.Name | trunc 30 | trimSuffix "-" }}
{{- end }}

{{- define "aqml.image" -}}
{{ printf "%s:%s" .Values.image.repository (toString (.Values.image.tag | default .Chart.AppVersion)) | quote }}
{{- end }}

{{- define "aqml.secret" -}}
{{ .Values.existingSecret | default (include "aqml.name" .) }}
{{- end }}

{{/* Takes (list $ COMPONENT). KubeRay overwrites app.kubernetes.io/name on its pods, so that is not used. */}}
{{- define "aqml.labels" -}}
app.kubernetes.io/part-of: aqml
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "aqml.podSecurity" -}}
runAsNonRoot: true
runAsUser: {{ . }}
runAsGroup: {{ . }}
fsGroup: {{ . }}
fsGroupChangePolicy: OnRootMismatch
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "aqml.containerSecurity" -}}
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
{{- end }}

{{- define "aqml.secretVariable" -}}
- name: {{ index . 0 }}
  valueFrom:
    secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ index . 2 }} }
{{- end }}

{{- define "aqml.claim" -}}
accessModes: [ReadWriteOnce]
{{- with .className }}
storageClassName: {{ . | quote }}
{{- end }}
resources:
  requests: {storage: {{ .size }} }
{{- end }}
