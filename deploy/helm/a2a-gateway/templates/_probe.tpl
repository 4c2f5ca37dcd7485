{{/* The kubelet has no client certificate, so where one is required it can only try the port. */}}
{{- define "gateway.probe" -}}
{{- $tls := (first .).tls | default dict -}}
{{- if and $tls.client_ca (ne (toString $tls.client_certificates) "optional") -}}
tcpSocket: {port: http}
{{- else -}}
httpGet: {path: /-/{{ last . }}, port: http, scheme: {{ empty $tls | ternary "HTTP" "HTTPS" }}}
{{- end }}
timeoutSeconds: 5
{{- end }}
