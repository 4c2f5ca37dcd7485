{{- $config := .Values.config }}
{{- $fixed := pick $config "trusted_proxies" "database" "database_direct" "database_schema" "workers" "memory" "lease" "wire" "tls" "secret_key" "previous_secret_keys" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gateway.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicaCount }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "gateway.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gateway.labels" . | nindent 8 }}
      annotations:
        # Only what a running gateway cannot take up, so that adding an agent replaces no pod.
        checksum/restart: {{ list $fixed .Values.secrets | toJson | sha256sum }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would be named A2A_GATEWAY_*, like settings
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve]
          env:
            - {name: A2A_GATEWAY_CONFIG, value: /etc/a2a-gateway/gateway.yaml}
            - {name: A2A_GATEWAY_LISTEN_HTTP, value: "0.0.0.0:8080"}
            - {name: A2A_GATEWAY_LISTEN_GRPC, value: "0.0.0.0:50051"}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          envFrom:
            {{- with .Values.existingSecret }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
            {{- if .Values.secrets }}
            - secretRef: {name: {{ include "gateway.name" . }}-env}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: grpc, containerPort: 50051}
          startupProbe:
            {{- include "gateway.probe" (list $config "healthy") | nindent 12 }}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            {{- include "gateway.probe" (list $config "healthy") | nindent 12 }}
            periodSeconds: 10
            failureThreshold: 6
          readinessProbe:
            {{- include "gateway.probe" (list $config "ready") | nindent 12 }}
            periodSeconds: 2
            failureThreshold: 2
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # Not by subPath, which would hide the ConfigMap's updates.
            - {name: config, mountPath: /etc/a2a-gateway, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "gateway.name" . }}}
        - name: tmp
          emptyDir: {}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "gateway.selector" . | nindent 14 }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
