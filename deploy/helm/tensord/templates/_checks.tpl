{{/* The mistakes that values.schema.json could not explain in words. */}}
{{- define "tensord.check" -}}
{{- with .Values -}}

{{- $authenticates := or .auth.tokenSecret .auth.tokenFileSecret .tls.clientSecret -}}
{{- if not (or $authenticates .auth.none) -}}
{{- fail "say who may call: set auth.tokenSecret, auth.tokenFileSecret or tls.clientSecret to the name of a Secret, or auth.none=true to let in all who can reach the port" -}}
{{- end -}}
{{- if and $authenticates .auth.none -}}
{{- fail "auth.none cannot stand beside auth.tokenSecret, auth.tokenFileSecret or tls.clientSecret" -}}
{{- end -}}
{{- if and (or .tls.clientSecret .tls.serverName) (not .tls.secret) -}}
{{- fail "tls.clientSecret and tls.serverName need tls.secret, the replicas' own certificate" -}}
{{- end -}}

{{- $instead := dict
  "token" "auth.tokenSecret" "token-file" "auth.tokenFileSecret" "no-auth" "auth.none"
  "tls-cert" "tls.secret" "tls-key" "tls.secret" "tls-client-ca" "tls.clientSecret"
  "model-dir" "models.volume" "data-dir" "data.enabled" "devices" "gpu.count"
  "drain-delay" "drain.delaySeconds" "drain-timeout" "drain.timeoutSeconds"
  "listen" "the port 50051" "metrics-listen" "the port 9464" -}}
{{- range $name, $_ := .flags -}}
{{- if hasKey $instead $name -}}
{{- fail (printf "flags.%s is the chart's to set: use %s" $name (get $instead $name)) -}}
{{- end -}}
{{- end -}}

{{- if hasKey (dig "limits" dict (.resources | default dict)) .gpu.resourceName -}}
{{- fail (printf "set gpu.count, not %s in resources: it also picks the image and --devices" .gpu.resourceName) -}}
{{- end -}}
{{- if and .models.subPath (not .models.volume) -}}
{{- fail "models.subPath needs models.volume" -}}
{{- end -}}
{{- range $label, $_ := .podLabels -}}
{{- if hasKey (include "tensord.labels" (list $ "server") | fromYaml) $label -}}
{{- fail (printf "podLabels cannot change %s, which the chart sets" $label) -}}
{{- end -}}
{{- end -}}
{{- if and .monitoring.alerts (not .monitoring.serviceMonitor) -}}
{{- fail "monitoring.alerts needs monitoring.serviceMonitor, whose labels the rules select by" -}}
{{- end -}}

{{- if .autoscaling.enabled -}}
{{- if gt (int .autoscaling.minReplicas) (int .autoscaling.maxReplicas) -}}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" -}}
{{- end -}}
{{- if not (or .autoscaling.queueMilliseconds .autoscaling.cpuPercent) -}}
{{- fail "autoscaling needs a target: autoscaling.queueMilliseconds or autoscaling.cpuPercent" -}}
{{- end -}}
{{- $resources := .resources | default dict -}}
{{- if and .autoscaling.cpuPercent (not (or (dig "requests" "cpu" "" $resources) (dig "limits" "cpu" "" $resources))) -}}
{{- fail "autoscaling.cpuPercent needs resources.requests.cpu" -}}
{{- end -}}
{{- end -}}

{{- end -}}
{{- end -}}
