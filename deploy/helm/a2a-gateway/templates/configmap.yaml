{{- $config := .Values.config }}
{{- if not (and $config.public_url $config.agents (or $config.callers $config.issuers)) }}
{{- fail "config needs public_url, agents, and callers or issuers: see deploy/helm/example-values.yaml" }}
{{- end }}
{{- if $config.listen }}
{{- fail "config.listen is the chart's to set: change service.httpPort and service.grpcPort instead" }}
{{- end }}
{{- if not $config.database }}
{{- fail "config.database is required: pods keep no files, so they cannot use the embedded database" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gateway.metadata" . | nindent 2 }}
data:
  gateway.yaml: |
    {{- toYaml $config | nindent 4 }}
