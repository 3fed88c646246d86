# Generated from src/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: loadtargets.routineload.dev
spec:
  group: routineload.dev
  names:
    categories:
    - routineload
    kind: LoadTarget
    plural: loadtargets
    singular: loadtarget
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .spec.engine
      name: Engine
      type: string
    - jsonPath: .status.aliveBackends
      name: Backends
      type: integer
    - jsonPath: .status.pool.size
      name: Slots
      type: integer
    - jsonPath: .status.pool.inUse
      name: In-Use
      type: integer
    - jsonPath: .status.jobs
      name: Jobs
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.version
      name: Version
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "LoadTarget is one warehouse cluster that RoutineLoadJobs load into. It holds addresses and the load budget that its jobs share, and never a login that loads: each job brings its own."
        properties:
          spec:
            description: How to reach the warehouse, who may use it, and how hard.
            properties:
              addressMap:
                description: >-
                  For nodes that cannot be reached at the addresses that the warehouse gives for
                  them.
                items:
                  properties:
                    from:
                      description: >-
                        A backend's or frontend's host and HTTP port as the warehouse gives them, such
                        as 10.0.0.5:8040. Or a host in frontends with the queryPort, where a proxy there
                        serves only HTTP.
                      maxLength: 260
                      type: string
                      x-kubernetes-validations:
                      - message: must be one host:port, such as 10.0.0.5:8040
                        rule: self.matches(r'^((\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+):[0-9]{1,5})$')
                    to:
                      description: Where to connect in its place, such as `https://be-0.example.com`.
                      maxLength: 270
                      type: string
                      x-kubernetes-validations:
                      - message: must be a URL such as http://doris-fe:8030, with no login or path
                        rule: >-
                          self.matches(r'^(https?://(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+)(:[0-9]{1,5})?/?)$')
                  required:
                  - from
                  - to
                  type: object
                maxItems: 500
                type: array
                x-kubernetes-list-map-keys:
                - from
                x-kubernetes-list-type: map
              backendProxy:
                description: "Doris: one address that stands for all backends, such as a Service or a load balancer. It gets every load and commit. The backends' metrics are then read only through addressMap."
                maxLength: 270
                type: string
                x-kubernetes-validations:
                - message: must be a URL such as http://doris-fe:8030, with no login or path
                  rule: >-
                    self.matches(r'^(https?://(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+)(:[0-9]{1,5})?/?)$')
              engine:
                default: Doris
                description: "The kind of warehouse: Doris (if unset) or StarRocks."
                enum:
                - Doris
                - StarRocks
                type: string
              frontends:
                description: >-
                  The frontends' HTTP addresses, such as http://doris-fe:8030. One Service in
                  front of all of them is enough. Loaders must also be able to reach each backend's
                  HTTP port.
                items:
                  description: A server's scheme, host and port.
                  maxLength: 270
                  type: string
                  x-kubernetes-validations:
                  - message: must be a URL such as http://doris-fe:8030, with no login or path
                    rule: >-
                      self.matches(r'^(https?://(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+)(:[0-9]{1,5})?/?)$')
                maxItems: 16
                minItems: 1
                type: array
              groupPrefix:
                default: routineload
                description: >-
                  The first part of each job's default consumer group. Give staging and
                  production different prefixes if they share a Kafka cluster. Cannot change.
                maxLength: 100
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: may hold only letters, digits, '.', '_' and '-'
                  rule: self.matches(r'^([A-Za-z0-9._-]*)$')
                - message: >-
                    the prefix cannot change, since it names the consumer groups that hold the
                    jobs' progress
                  rule: self == oldSelf
              maxConcurrencyPerJob:
                default: 5
                description: The most loader pods that one job may run. It limits pods; `slots` limits loads.
                format: int32
                maximum: 1000
                minimum: 1
                type: integer
              namespaceSelector:
                description: >-
                  The namespaces whose jobs may use this target. {} admits every namespace. If
                  unset, none is admitted. The jobs of a namespace that no longer matches stop
                  loading.
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              probeSecretRef:
                description: >-
                  A Secret in the operator's namespace with the keys username and password, used
                  only to list backends and read their metrics. If unset, the login of one of the
                  target's jobs is used. In StarRocks it needs OPERATE on the system.
                properties:
                  name:
                    description: The Secret's name.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: "must be a Kubernetes name: lower-case letters, digits, '-' and '.'"
                      rule: >-
                        self.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$')
                required:
                - name
                type: object
              queryPort:
                default: 9030
                description: >-
                  The frontends' MySQL-protocol port. Loading works without it. It is used by
                  audit, to look in a table for a batch whose outcome the warehouse has forgotten, and
                  for the statements that a frontend does not take over HTTP, which on StarRocks
                  include all DDL.
                format: int32
                maximum: 65535
                minimum: 1
                type: integer
              scaleDownDelay:
                default: 5m
                description: >-
                  How long backends must stay away before jobs run fewer pods, so that a rolling
                  restart of the warehouse does not rebalance every job. The slot pool shrinks at
                  once.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 0s to 24h, such as 10s or 1m30s
                  rule: >-
                    self.matches(r'^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$') && duration(self)
                    >= duration('0s') && duration(self) <= duration('24h')
              slots:
                default:
                  maxPerBackend: 10
                  perBackend: 5
                description: >-
                  The load budget. A slot is the right to have one load open. The pool is alive
                  backends times slots per backend, and all of the target's jobs share it, most
                  urgent first.
                properties:
                  maxPerBackend:
                    default: 10
                    description: >-
                      How far the slots per backend may rise while jobs wait and backends have
                      headroom. Set it to perBackend for a pool that never grows.
                    format: int32
                    maximum: 1000
                    minimum: 1
                    type: integer
                  maxPerJob:
                    description: The most slots that one job may hold. If unset, one for each of its partitions.
                    format: int32
                    maximum: 100000
                    minimum: 1
                    type: integer
                  perBackend:
                    default: 5
                    description: >-
                      The slots per backend to begin with. They fall below this while the warehouse
                      pushes back.
                    format: int32
                    maximum: 1000
                    minimum: 1
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: maxPerBackend (10 if unset) must not be below perBackend (5 if unset)
                  rule: self.maxPerBackend >= self.perBackend
              tls:
                description: For https frontends.
                properties:
                  allowPlain:
                    description: "Where a login may go without TLS. Backends: by plain HTTP, for a warehouse that has HTTPS on its frontends only. QueryPort: by the MySQL protocol. Under https, the query port is used only if it is listed here or queryPort is true."
                    items:
                      enum:
                      - Backends
                      - QueryPort
                      type: string
                    maxItems: 2
                    type: array
                  caSecretRef:
                    description: >-
                      A Secret in the operator's namespace with the CA certificates to trust. Only
                      certificates are read from it, and they are published in status.caBundle. If unset,
                      the public authorities are trusted. A change restarts this target's loaders, one
                      at a time for each job.
                    properties:
                      key:
                        description: >-
                          The key that holds the certificates, in PEM. If unset, ca.crt and any ca-*.crt
                          beside it, which is where Strimzi keeps a CA that it is replacing.
                        maxLength: 253
                        minLength: 1
                        type: string
                        x-kubernetes-validations:
                        - message: may hold only letters, digits, '.', '_' and '-'
                          rule: self.matches(r'^([A-Za-z0-9._-]*)$')
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: "must be a Kubernetes name: lower-case letters, digits, '-' and '.'"
                          rule: >-
                            self.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$')
                    required:
                    - name
                    type: object
                  queryPort:
                    description: >-
                      True connects to the query port by TLS too. Its certificate must be for the
                      frontends' host names, and from a CA in caSecretRef, which may hold several.
                    type: boolean
                type: object
            required:
            - frontends
            type: object
            x-kubernetes-validations:
            - message: all frontends must be https if one is, or if tls is set
              rule: >-
                self.frontends.all(url, url.startsWith('https')) || !(has(self.tls) ||
                self.frontends.exists(url, url.startsWith('https')))
            - message: >-
                backendProxy is for Doris only, since a StarRocks transaction must stay on one
                node; use addressMap, or give a proxy that follows redirects as the frontend
              rule: "!has(self.backendProxy) || self.engine == 'Doris'"
          status:
            default:
              observedGeneration: -1
            description: What the operator last saw of the warehouse.
            properties:
              aliveBackends:
                description: >-
                  The backends that are alive. While Ready is false, this is the last known
                  figure.
                format: int32
                type: integer
              caBundle:
                description: >-
                  The certificates that were last read from tls.caSecretRef, in PEM. Jobs and
                  commands take them from here.
                type: string
              conditions:
                description: "Ready: a frontend answers and a backend is alive, or there is no login to ask with yet. Reconciling: retrying. Stalled: someone must change something."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              jobs:
                description: The jobs that use this target.
                format: int32
                type: integer
              observedGeneration:
                default: -1
                description: >-
                  The generation of the spec that this status describes; -1 until the operator
                  has seen the target.
                format: int64
                type: integer
              pool:
                description: The slots that the jobs share, and the backends' health.
                properties:
                  backends:
                    description: The backends that the frontend lists.
                    items:
                      description: One backend. What it has not reported within a minute is left out.
                      properties:
                        address:
                          description: The host:port of its HTTP service.
                          type: string
                        alive:
                          description: Whether the frontend counts it as alive.
                          type: boolean
                        compactionScore:
                          description: Its tablets' highest compaction score.
                          format: uint32
                          minimum: 0
                          type: integer
                        cpuPercent:
                          description: The use of its machine's CPU.
                          format: uint32
                          minimum: 0
                          type: integer
                        diskBusyPercent:
                          description: The part of the time that its busiest disk is at work.
                          format: uint32
                          minimum: 0
                          type: integer
                        loadMilliseconds:
                          description: The mean time that it has taken over a load lately.
                          format: uint64
                          minimum: 0
                          type: integer
                        slow:
                          description: >-
                            True while its loads take three times as long as the others', so that it gets
                            fewer.
                          type: boolean
                      required:
                      - address
                      - alive
                      type: object
                    type: array
                  guaranteedShare:
                    default: 0.0
                    description: The slots that each job can count on, on average.
                    format: double
                    type: number
                  inDoubt:
                    default: 0
                    description: The part of inUse that belongs to loaders that have fallen silent.
                    format: uint32
                    minimum: 0
                    type: integer
                  inUse:
                    description: The loads that are open, or may be.
                    format: uint32
                    minimum: 0
                    type: integer
                  message:
                    default: ""
                    description: Why the pool has this size.
                    type: string
                  shares:
                    description: "The jobs that wait, then those that use the most: the first 100."
                    items:
                      description: One job's share of the pool.
                      properties:
                        inUse:
                          description: The loads that the job has open.
                          format: uint32
                          minimum: 0
                          type: integer
                        job:
                          description: The job, as namespace/name.
                          type: string
                        lastGrant:
                          description: "Why it got its last slot: Uncontested, GuaranteedShare or MostUrgent."
                          type: string
                        limit:
                          description: The loads that it may have open at once. It rises while the job is behind.
                          format: uint32
                          minimum: 0
                          type: integer
                        meanUse:
                          default: 0.0
                          description: The slots that it has used on average, over about the last 15 seconds.
                          format: double
                          type: number
                        priority:
                          description: Its spec.priority.
                          format: uint32
                          minimum: 0
                          type: integer
                        waiting:
                          default: 0
                          description: The further slots that it waits for because the pool has none.
                          format: uint32
                          minimum: 0
                          type: integer
                      required:
                      - inUse
                      - job
                      - limit
                      - priority
                      type: object
                    type: array
                  size:
                    description: The loads that may be open at once.
                    format: uint32
                    minimum: 0
                    type: integer
                  waiting:
                    default: 0
                    description: The slots that jobs wait for.
                    format: uint32
                    minimum: 0
                    type: integer
                required:
                - inUse
                - size
                type: object
              version:
                description: The server's version, as a frontend last gave it.
                type: string
            type: object
        required:
        - spec
        title: LoadTarget
        type: object
    served: true
    storage: true
    subresources:
      status: {}
