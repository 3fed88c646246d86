{{- $name := include "routineload.name" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-viewer
  labels:
    {{- include "routineload.labels" . | nindent 4 }}
    {{- if .Values.rbac.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    {{- end }}
rules:
  - apiGroups: [routineload.dev]
    resources: [routineloadjobs, loadtargets]
    verbs: [get, list, watch]
  - apiGroups: [routineload.dev]
    resources: [routineloadjobs/status, routineloadjobs/scale, loadtargets/status]
    verbs: [get]
  # For `routineload explain`, to tell whether the operator is running.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get]
---
# No LoadTargets: whoever edits one chooses where its jobs' logins are sent.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-editor
  labels:
    {{- include "routineload.labels" . | nindent 4 }}
    {{- if .Values.rbac.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    {{- end }}
rules:
  - apiGroups: [routineload.dev]
    resources: [routineloadjobs]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [routineload.dev]
    resources: [routineloadjobs/scale]
    verbs: [get, update, patch]
