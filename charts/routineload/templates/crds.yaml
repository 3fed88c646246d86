{{- /* Templates, because Helm never upgrades what is in a chart's crds folder. */}}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "files/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- /* Kubernetes 1.29 refuses this field, and 1.30 ignores it. */}}
{{- if semverCompare "<1.31.0-0" $.Capabilities.KubeVersion.Version }}
{{- range $crd.spec.versions }}
{{- $_ := unset . "selectableFields" }}
{{- end }}
{{- end }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
