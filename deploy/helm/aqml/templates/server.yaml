{{- if not (or .Values.tls.secretName .Values.tls.behindProxy) }}
{{- fail "Set tls.secretName or, if a proxy in front provides TLS, tls.behindProxy=true." }}
{{- end }}
{{- $name := include "aqml.name" . }}
{{- $secret := include "aqml.secret" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "aqml.labels" (list . "server") | nindent 4 }}
spec:
  # A second server on one database is refused, so the old one must stop first.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "aqml.labels" (list . "server") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "aqml.labels" (list . "server") | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The pause container then reaps the processes that Ray orphans.
      shareProcessNamespace: true
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      securityContext: {{- include "aqml.podSecurity" 10001 | nindent 8 }}
      containers:
        - name: server
          image: {{ include "aqml.image" . }}
          command: [aqml, serve]
          args:
            - --listen=0.0.0.0:50051
            - --health-listen=0.0.0.0:50052
            - --metrics-listen=0.0.0.0:9090
            # Below the volume's root, whose permissions Kubernetes widens for fsGroup.
            - --data-dir=/data/aqml
            - --ray-address={{ $name }}-ray-head-svc:6379
            # The cluster's maximum size, so that pending trials trigger autoscaling.
            - --workers={{ mul .Values.ray.workers.maxReplicas .Values.ray.workers.cpus }}
            {{- if .Values.tls.secretName }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- else }}
            - --behind-tls-proxy
            {{- end }}
            {{- $optionalFlags := dict "retention-days" .Values.server.retentionDays "revoke-tokens-before" .Values.server.revokeTokensBefore "rehearsal-allowance" .Values.server.rehearsalAllowance "lab-allowance" .Values.ibm.labAllowance "user-allowance" .Values.ibm.userAllowance }}
            {{- range $flag, $value := $optionalFlags }}
            {{- if not (kindIs "invalid" $value) }}
            - {{ printf "--%s=%v" $flag $value | quote }}
            {{- end }}
            {{- end }}
            {{- range .Values.server.devices }}
            - {{ printf "--devices=%s" . | quote }}
            {{- end }}
            {{- range .Values.server.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: RAY_AUTH_MODE, value: token}
            {{- include "aqml.secretVariable" (list "RAY_AUTH_TOKEN" $secret "auth_token") | nindent 12 }}
            {{- include "aqml.secretVariable" (list "AQML_ADMIN_TOKEN" $secret "admin-token") | nindent 12 }}
            {{- with .Values.postgresql.externalSecret }}
            {{- include "aqml.secretVariable" (list "AQML_DATABASE_URL" . "url") | nindent 12 }}
            {{- else }}
            - {name: AQML_DATABASE_URL, value: "postgresql://aqml@{{ $name }}-postgres:5432/aqml"}
            {{- include "aqml.secretVariable" (list "PGPASSWORD" $secret "postgres-password") | nindent 12 }}
            {{- end }}
            {{- with .Values.ibm.secretName }}
            {{- include "aqml.secretVariable" (list "AQML_IBM_KEY" . "key") | nindent 12 }}
            {{- include "aqml.secretVariable" (list "AQML_IBM_INSTANCE" . "instance") | nindent 12 }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: health, containerPort: 50052}
            - {name: metrics, containerPort: 9090}
          startupProbe:
            grpc: {port: 50052}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            grpc: {port: 50052}
            timeoutSeconds: 5
          livenessProbe:
            grpc: {port: 50052, service: liveness}
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson .Values.server.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            {{- include "aqml.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: objects, mountPath: /dev/shm}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: {{ $name }}-data}
        - {name: tmp, emptyDir: {}}
        - {name: objects, emptyDir: {medium: Memory}}
        {{- with .Values.tls.secretName }}
        - name: tls
          secret: {secretName: {{ quote . }}, defaultMode: 0440}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "aqml.labels" (list . "server") | nindent 4 }}
spec:
  type: {{ .Values.server.service.type }}
  selector: {{- include "aqml.labels" (list . "server") | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.server.service.port }}, targetPort: grpc}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}-data
  labels: {{- include "aqml.labels" (list . "server") | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec: {{- include "aqml.claim" .Values.server.storage | nindent 2 }}
