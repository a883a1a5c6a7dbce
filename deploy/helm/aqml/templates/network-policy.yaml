{{- if .Values.networkPolicy.enabled }}
{{- $name := include "aqml.name" . }}
# The server is a Ray node too, and Ray's nodes connect to each other on dynamic ports.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-ray
spec:
  podSelector: &nodes
    matchLabels:
      app.kubernetes.io/part-of: aqml
      app.kubernetes.io/instance: {{ quote .Release.Name }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [ray, server]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: *nodes
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-server
spec:
  podSelector:
    matchLabels: {{- include "aqml.labels" (list . "server") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 50051}]
    {{- with .Values.networkPolicy.metricsFrom }}
    - ports: [{port: 9090}]
      from: {{ toJson . }}
    {{- end }}
{{- if not .Values.postgresql.externalSecret }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-postgres
spec:
  podSelector:
    matchLabels: {{- include "aqml.labels" (list . "postgres") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 5432}]
      from:
        - podSelector:
            matchLabels: {{- include "aqml.labels" (list . "server") | nindent 14 }}
{{- end }}
{{- end }}
