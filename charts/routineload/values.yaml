# One image serves as operator and as loader.
image:
  repository: routineload
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent

crds:
  # Install and upgrade the two CRDs with the chart. They stay when it is uninstalled,
  # since deleting a CRD deletes every job.
  install: true

# The namespaces that have jobs; they must exist. If any is listed, the operator may read Secrets
# only there and in its own, and write Deployments only there. If none is, it may in all.
jobNamespaces: []

rbac:
  # Let the built-in view, edit and admin roles cover RoutineLoadJobs.
  aggregate: true

operator:
  # One leads, and the others stand by.
  replicas: 2
  # A level such as debug, or a RUST_LOG filter.
  logLevel: info
  # The least time between two status writes that only refresh figures, such as lag.
  # A change of state is written at once.
  statusInterval: 10s
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  imagePullSecrets: []
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}
  # The chart's own labels win over these.
  podLabels: {}
  # For the operator's Deployment.
  labels: {}
  serviceAccount:
    annotations: {}

loader:
  # Such as [{name: registry}]. They must exist in each job's namespace. If there are none,
  # loaders take those of the namespace's default ServiceAccount.
  imagePullSecrets: []
  # For what a job's podTemplate does not name. Changing it restarts the loaders.
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}

# How jobs take turns to restart when an upgrade changes their pods. A job's own edits never wait.
rollout:
  jobsAtOnce: 1
  # After this long, the next job restarts even if this one is not Ready again.
  timeout: 2m

networkPolicy:
  # For the operator, and for the loaders in jobNamespaces.
  enabled: false
  # The peers that may read metrics.
  metricsFrom: []
  # Egress rules that lead to Kafka, the warehouses, schema registries and token endpoints.
  # If there are none, outgoing traffic is not limited.
  egress: []
  # Added to those rules. Give each a `to` to narrow it.
  dns:
    # A policy names the pod's port and not the Service's. OpenShift's DNS pods listen on 5353.
    ports:
      - {port: 53, protocol: UDP}
      - {port: 53, protocol: TCP}
      - {port: 5353, protocol: UDP}
      - {port: 5353, protocol: TCP}
  apiServer:
    ports: [{port: 443}, {port: 6443}]

# docs/monitoring.md explains these. Each `labels` goes on the resource, for whatever selects it.
monitoring:
  # For the operator and for all loaders. Needs the Prometheus Operator's CRDs, as alerts do.
  podMonitors:
    enabled: false
    labels: {}
    # Prometheus's own if empty.
    interval: ""
  alerts:
    enabled: false
    labels: {}
    # Added to every alert, for routing.
    alertLabels: {}
    # Names of alerts to leave out.
    disabled: []
    # Where your copy of docs/runbook.md is. Each alert's runbook_url then leads to its entry.
    runbookUrl: ""
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
    # The release's if empty.
    namespace: ""
