{{- $workers := .Values.ray.workers }}
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: {{ include "aqml.name" . }}-ray
  labels: {{- include "aqml.labels" (list . "ray") | nindent 4 }}
spec:
  rayVersion: {{ quote .Values.ray.version }}
  authOptions:
    mode: token
    secretName: {{ include "aqml.secret" . | quote }}
  # Workers must run the same aqml as the server, so a new image replaces them.
  upgradeStrategy: {type: Recreate}
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: {{ .Values.ray.idleTimeoutSeconds }}
    securityContext: {{- include "aqml.containerSecurity" . | nindent 6 }}
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template:
      metadata:
        labels: {{- include "aqml.labels" (list . "ray") | nindent 10 }}
      spec:
        imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
        securityContext: {{- include "aqml.podSecurity" 10001 | nindent 10 }}
        containers:
          - name: ray-head
            image: {{ include "aqml.image" . }}
            resources: {{ toJson .Values.ray.head.resources }}
            securityContext: {{- include "aqml.containerSecurity" . | nindent 14 }}
  workerGroupSpecs:
    # No replicas field: the autoscaler owns it, and an upgrade must not reset it.
    - groupName: workers
      minReplicas: {{ $workers.minReplicas }}
      maxReplicas: {{ $workers.maxReplicas }}
      rayStartParams: {num-cpus: {{ quote $workers.cpus }} }
      template:
        metadata:
          labels: {{- include "aqml.labels" (list . "ray") | nindent 12 }}
        spec:
          automountServiceAccountToken: false
          imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
          nodeSelector: {{ toJson $workers.nodeSelector }}
          tolerations: {{ toJson $workers.tolerations }}
          securityContext: {{- include "aqml.podSecurity" 10001 | nindent 12 }}
          containers:
            - name: ray-worker
              image: {{ include "aqml.image" . }}
              resources:
                requests: {cpu: {{ quote $workers.cpus }}, memory: {{ $workers.memory }} }
                limits: {cpu: {{ quote $workers.cpus }}, memory: {{ $workers.memory }} }
              securityContext: {{- include "aqml.containerSecurity" . | nindent 16 }}
