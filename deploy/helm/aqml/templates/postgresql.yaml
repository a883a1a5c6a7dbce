{{- if not .Values.postgresql.externalSecret }}
{{- $name := printf "%s-postgres" (include "aqml.name" .) }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "aqml.labels" (list . "postgres") | nindent 4 }}
spec:
  serviceName: {{ $name }}
  selector:
    matchLabels: {{- include "aqml.labels" (list . "postgres") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "aqml.labels" (list . "postgres") | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      securityContext: {{- include "aqml.podSecurity" 999 | nindent 8 }}
      containers:
        - name: postgres
          image: {{ quote .Values.postgresql.image }}
          env:
            - {name: POSTGRES_USER, value: aqml}
            {{- include "aqml.secretVariable" (list "POSTGRES_PASSWORD" (include "aqml.secret" .) "postgres-password") | nindent 12 }}
          ports:
            - {name: postgres, containerPort: 5432}
          readinessProbe:
            exec: {command: [pg_isready, --host=127.0.0.1, --username=aqml]}
          resources: {{ toJson .Values.postgresql.resources }}
          securityContext: {{- include "aqml.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {{- include "aqml.claim" .Values.postgresql.storage | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "aqml.labels" (list . "postgres") | nindent 4 }}
spec:
  selector: {{- include "aqml.labels" (list . "postgres") | nindent 4 }}
  ports:
    - {name: postgres, port: 5432}
{{- end }}
