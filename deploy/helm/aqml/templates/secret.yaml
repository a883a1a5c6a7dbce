{{- if not .Values.existingSecret }}
{{- $earlier := (lookup "v1" "Secret" .Release.Namespace (include "aqml.name" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "aqml.name" . }}
  labels: {{- include "aqml.labels" (list . "server") | nindent 4 }}
  annotations:
    # The database's volume persists after an uninstall, so its password must too.
    helm.sh/resource-policy: keep
data:
  {{- range list "admin-token" "auth_token" "postgres-password" }}
  {{ . }}: {{ get $earlier . | default (randAlphaNum 48 | b64enc) | quote }}
  {{- end }}
{{- end }}
