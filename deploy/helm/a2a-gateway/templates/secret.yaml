{{- if not (or .Values.existingSecret .Values.secrets .Values.env) }}
{{- fail "Set existingSecret or secrets, with DATABASE_URL, GATEWAY_SECRET and whatever else config names" }}
{{- end }}
{{- if .Values.secrets }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "gateway.name" . }}-env
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "gateway.labels" . | nindent 4 }}
data:
  {{- range $name, $value := .Values.secrets }}
  {{ $name }}: {{ $value | toString | b64enc | quote }}
  {{- end }}
{{- end }}
