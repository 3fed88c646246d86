{{- $name := include "routineload.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "routineload.labels" . | nindent 4 }}
  {{- with (.Values.operator.serviceAccount).annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "routineload.labels" . | nindent 4 }}
rules:
  - apiGroups: [routineload.dev]
    resources: [routineloadjobs, loadtargets]
    verbs: [list, watch]
  - apiGroups: [routineload.dev]
    resources: [routineloadjobs/status, loadtargets/status]
    verbs: [update]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch]
  # Their labels decide which jobs a target admits.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  {{- if not .Values.jobNamespaces }}
  # Only those that a job or a target names, one by one.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  # The operator deletes nothing. On OpenShift, giving an owner to an object that has none takes the right to delete it.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [create, patch, delete]
  # A job with several topics has a ConfigMap that records which of them have started.
  # A job may also name one that holds its schema.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, patch, delete]
  {{- end }}
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # A loader's token names its pod, and the pod's owners lead to its job.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get]
  # A job's pods are listed only while some do not run, to say why.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "routineload.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ .Release.Namespace }}
