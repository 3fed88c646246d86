# Generated from src/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: routineloadjobs.routineload.dev
spec:
  group: routineload.dev
  names:
    categories:
    - routineload
    kind: RoutineLoadJob
    plural: routineloadjobs
    shortNames:
    - rlj
    singular: routineloadjob
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.summary
      name: Status
      type: string
    - jsonPath: .status.concurrency.current
      name: Pods
      type: integer
    - jsonPath: .status.concurrency.limitedBy
      name: Limited-By
      type: string
    - jsonPath: .status.lag.messages
      name: Lag
      type: integer
    - jsonPath: .status.lag.seconds
      name: Lag-Seconds
      type: integer
    - jsonPath: .status.slots.inUse
      name: Slots
      type: integer
    - jsonPath: .status.diagnosis.verdict
      name: Verdict
      type: string
    - jsonPath: .status.conditions[?(@.type=="DataAtRisk")].reason
      name: Warning
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.phase
      name: Phase
      priority: 1
      type: string
    - jsonPath: .spec.target.name
      name: Target
      priority: 1
      type: string
    - jsonPath: .spec.desiredConcurrency
      name: Desired
      priority: 1
      type: integer
    - jsonPath: .status.backfill.percent
      name: Backfill-%
      priority: 1
      type: integer
    - jsonPath: .status.diagnosis.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          RoutineLoadJob loads Kafka topics into warehouse tables, exactly once. Its
          progress lives in its consumer group, so a job that is deleted and applied again goes
          on where it was.
        properties:
          spec:
            description: What to load, where to, and how.
            properties:
              acceptWarnings:
                description: >-
                  Warnings that you have seen and accept, each by its id in status.warnings, or
                  all of one kind by their reason. They stay in status, but do not make DataAtRisk
                  true. An edit restarts no pod.
                items:
                  maxLength: 300
                  minLength: 1
                  type: string
                maxItems: 64
                type: array
              autoscale:
                description: >-
                  Lets the job run fewer pods while it keeps up. If unset, lag never changes the
                  pod count.
                properties:
                  minConcurrency:
                    description: >-
                      The pods to run while the job keeps up. Lag adds more, up to the limits that
                      desiredConcurrency describes; those win where they are lower than this.
                    format: int32
                    maximum: 1000
                    minimum: 1
                    type: integer
                required:
                - minConcurrency
                type: object
              batch:
                default:
                  maxBytes: 1Gi
                  maxInterval: 10s
                  maxRows: 20000000
                description: "When a batch closes: at the first of these limits. Each batch is one warehouse transaction."
                properties:
                  maxBytes:
                    default: 1Gi
                    description: >-
                      The most bytes of message values in a batch, such as 100Mi. Batches are
                      streamed, so a loader's memory does not depend on this.
                    maxLength: 32
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a size from 1Ki to 100Gi, such as 100Mi, 1G or a number of bytes
                      rule: >-
                        string(self).matches(r'^[0-9]{1,15}(\.[0-9]{1,3})?([KMGT]i|[kMGT])?$') &&
                        quantity(string(self)).compareTo(quantity('1Ki')) >= 0 &&
                        quantity(string(self)).compareTo(quantity('100Gi')) <= 0
                  maxInterval:
                    default: 10s
                    description: >-
                      How long a message waits for its batch to close. Jobs load less often than this
                      while slots are short or the warehouse pushes back.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 100ms to 24h, such as 10s or 1m30s
                      rule: >-
                        self.matches(r'^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$') && duration(self)
                        >= duration('100ms') && duration(self) <= duration('24h')
                  maxRows:
                    default: 20000000
                    description: The most messages in a batch.
                    format: int64
                    maximum: 10000000000
                    minimum: 1
                    type: integer
                type: object
              columns:
                description: >-
                  The fields to read from each row, and the columns to compute from them. For
                  Csv, list every field in its order. If no field is listed, the table's columns are
                  matched by name, or for Csv by position. A column that gets no value takes its
                  default.
                items:
                  description: A field of the message, or a column that is computed.
                  properties:
                    expression:
                      description: SQL over the fields, which the warehouse evaluates, such as `from_unixtime(ts)`.
                      maxLength: 8192
                      minLength: 1
                      type: string
                    fallbackPaths:
                      description: Tried in order where `path` is absent. A null that is present counts as found.
                      items:
                        maxLength: 512
                        type: string
                        x-kubernetes-validations:
                        - message: must start with $, as in $.cart.items[0].sku
                          rule: self.startsWith('$')
                      maxItems: 8
                      type: array
                    name:
                      description: >-
                        The table's column. A name that is not in the table is a field for expressions
                        to use.
                      maxLength: 256
                      minLength: 1
                      type: string
                      x-kubernetes-validations:
                      - message: must not hold control characters
                        rule: self.matches(r'^([^\x00-\x1f\x7f]*)$')
                    path:
                      description: >-
                        Where the value is, such as `$.cart.items[0].sku`. `$` is the row, and `$$` the
                        whole message. If unset, it is the row's key of this name, in any letter case.
                      maxLength: 512
                      type: string
                      x-kubernetes-validations:
                      - message: must start with $, as in $.cart.items[0].sku
                        rule: self.startsWith('$')
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: a column takes a path or an expression, not both
                    rule: "!has(self.path) || !has(self.expression)"
                  - message: fallbackPaths needs a path
                    rule: has(self.path) || !has(self.fallbackPaths)
                maxItems: 2048
                type: array
              deletes:
                description: >-
                  What a change event that deletes does. Apply (if unset) removes the row. Ignore
                  keeps it as it is. Mark keeps it, and sets metadataColumns.deleted.
                enum:
                - Apply
                - Ignore
                - Mark
                type: string
              deletionPolicy:
                default: Retain
                description: >-
                  What becomes of the job's progress when the job is deleted. Retain keeps its
                  consumer group, so the same job applied again goes on where it was. Delete removes
                  the group, if the operator runs and reaches Kafka at that time. The table and the
                  topic are never touched.
                enum:
                - Retain
                - Delete
                type: string
              delivery:
                default: ExactlyOnce
                description: "ExactlyOnce loads each batch by two-phase commit. AtLeastOnce loads in one phase, for tables that refuse two: it never loses a row, but may repeat a batch after a crash."
                enum:
                - ExactlyOnce
                - AtLeastOnce
                type: string
              desiredConcurrency:
                default: 3
                description: >-
                  The loader pods to run, at most. The job runs the least of this, its topics'
                  partitions, the target's alive backends and the target's maxConcurrencyPerJob;
                  status.concurrency shows which one binds. `kubectl scale` sets this field. To stop
                  the job, set `suspend`.
                format: int32
                maximum: 1000
                minimum: 1
                type: integer
              errors:
                default:
                  onBadRow: Halt
                  onLostMessages: Halt
                  onTopicRecreated: Halt
                description: What to do when messages cannot be loaded. By default nothing is dropped.
                properties:
                  deadLetterCompression:
                    description: >-
                      How dead letters are compressed, for a service that takes only some codecs. If
                      unset, Lz4.
                    enum:
                    - None
                    - Gzip
                    - Snappy
                    - Lz4
                    - Zstd
                    type: string
                  deadLetterTopic:
                    description: "The topic for onBadRow: DeadLetter, on the job's own brokers. It must exist. Jobs may share one."
                    maxLength: 249
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: may hold only letters, digits, '.', '_' and '-'
                      rule: self.matches(r'^([A-Za-z0-9._-]*)$')
                  holdFor:
                    description: >-
                      How long a batch is retried when the warehouse rejects all of its rows for a
                      cause that may pass, such as a missing table partition. Then they count as bad
                      rows. If unset, 45s.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration from 0s to 24h, such as 10s or 1m30s
                      rule: >-
                        self.matches(r'^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$') && duration(self)
                        >= duration('0s') && duration(self) <= duration('24h')
                  maxBadRatio:
                    description: >-
                      The share of a partition's messages that may be bad for good. 0 makes
                      maxBadRows a count for the job's whole life, and 1 lifts both limits. If unset, 0.1.
                    format: double
                    maximum: 1
                    minimum: 0
                    type: number
                  maxBadRows:
                    description: >-
                      How many bad messages a partition may pass over beyond the share that
                      maxBadRatio allows, and so how many in a row. One more halts it as TooManyBadRows. If
                      unset, 100.
                    format: int64
                    maximum: 1000000000
                    minimum: 1
                    type: integer
                  onBadRow:
                    default: Halt
                    description: >-
                      What to do with a message that cannot become a row. Halt stops its partition
                      and names the offset in status.halted, while the other partitions go on. Skip
                      passes over it, and counts it in status.leftOut.skipped. DeadLetter writes it to
                      deadLetterTopic, and goes on.
                    enum:
                    - Halt
                    - Skip
                    - DeadLetter
                    type: string
                  onLostMessages:
                    default: Halt
                    description: >-
                      What to do when Kafka's retention has deleted messages that were not yet
                      loaded. Halt stops the partition and names the range. Skip goes on, and counts them in
                      status.leftOut.lost.
                    enum:
                    - Halt
                    - Skip
                    type: string
                  onTopicRecreated:
                    default: Halt
                    description: >-
                      What to do when the topic was deleted and made again. Halt stalls the job.
                      Restart loads the new topic from its beginning. A mirror on another cluster looks
                      like a new topic too.
                    enum:
                    - Halt
                    - Restart
                    type: string
                  skip:
                    description: "Messages that are never loaded, even by a replay: the way past a bad row or a lost range. Entries that the job has passed can be removed, but audit then cannot verify their offsets."
                    items:
                      description: A run of offsets in one partition.
                      properties:
                        from:
                          description: The first offset to skip.
                          format: int64
                          minimum: 0
                          type: integer
                        partition:
                          description: The partition's number.
                          format: int32
                          minimum: 0
                          type: integer
                        to:
                          description: The last offset to skip. If unset, only `from` is skipped.
                          format: int64
                          type: integer
                        topic:
                          description: The partition's topic. A job with several topics needs it.
                          maxLength: 249
                          minLength: 1
                          type: string
                        topicId:
                          description: "The topic's id, as the halt and status.start.topicId give it. The entry then never applies to a recreated topic. Without it, under onTopicRecreated: Restart, an entry applies only if it was added after the job had started on this topic."
                          maxLength: 64
                          minLength: 1
                          type: string
                      required:
                      - from
                      - partition
                      type: object
                      x-kubernetes-validations:
                      - message: to must not be below from
                        rule: "!has(self.to) || self.to >= self.from"
                    maxItems: 256
                    type: array
                type: object
                x-kubernetes-validations:
                - message: "onBadRow: DeadLetter and deadLetterTopic go together: set both or neither"
                  rule: >-
                    (has(self.onBadRow) && self.onBadRow == 'DeadLetter') ==
                    has(self.deadLetterTopic)
                - message: deadLetterCompression needs deadLetterTopic
                  rule: has(self.deadLetterTopic) || !has(self.deadLetterCompression)
                - message: "maxBadRows, maxBadRatio and holdFor need onBadRow: Skip or DeadLetter"
                  rule: >-
                    (has(self.onBadRow) && self.onBadRow != 'Halt') || !(has(self.maxBadRows) ||
                    has(self.maxBadRatio) || has(self.holdFor))
              format:
                default:
                  type: Json
                description: How a message's value is encoded, and where in it the rows are.
                properties:
                  beforeImages:
                    description: "Full says that a delete event holds the whole row, as with REPLICA IDENTITY FULL in PostgreSQL. deletes: Mark needs it for PostgreSQL and for DebeziumFlattened, where no event shows that."
                    enum:
                    - Full
                    type: string
                  emptyAsNull:
                    description: "Csv: whether an empty field without quotes is null. `\\N` always is."
                    type: boolean
                  enclose:
                    description: "Csv: the character around a field that holds a separator or a line break. Within the field it is doubled, or follows `escape`."
                    maxLength: 1
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: must be one ASCII character, and no line break
                      rule: self.matches(r'^([\x00-\x09\x0b\x0c\x0e-\x7f])$')
                  envelope:
                    description: >-
                      Reads messages as the change events of Debezium, Canal, Maxwell or GoldenGate
                      (Ogg), or as the rows that Debezium has flattened, and applies their inserts,
                      updates and deletes to a unique-key table.
                    enum:
                    - Debezium
                    - Canal
                    - Maxwell
                    - Ogg
                    - DebeziumFlattened
                    type: string
                  escape:
                    description: "Csv: the character that makes the next one part of the field."
                    maxLength: 1
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: must be one ASCII character, and no line break
                      rule: self.matches(r'^([\x00-\x09\x0b\x0c\x0e-\x7f])$')
                  escapeProtects:
                    description: "Csv: where `escape` keeps a separator from ending its field: Anywhere (if unset), or only InQuotes, as in Doris's Routine Load."
                    enum:
                    - Anywhere
                    - InQuotes
                    type: string
                  framing:
                    description: "Whose serializers put a schema's id before each message, or in its headers: Confluent's, or those of Apicurio 2 or 3. If unset, it is Confluent with a registry, and Json has no id."
                    enum:
                    - Confluent
                    - Apicurio2
                    - Apicurio3
                    type: string
                  logicalTypes:
                    description: >-
                      Convert turns what a schema marks as dates, times, decimals and bits into
                      values that a column reads. Ignore loads the numbers as they are and Avro's bytes as
                      text, as StarRocks's Routine Load does. If unset, Avro, Protobuf and Debezium
                      events are converted, and other JSON is not.
                    enum:
                    - Convert
                    - Ignore
                    type: string
                  numbersAsText:
                    description: >-
                      Whether the warehouse reads JSON numbers as text. True if unset. With false,
                      Routine Load's default, some releases take them as doubles and lose digits.
                    type: boolean
                  onMissingField:
                    description: "What a field in `columns` becomes in a row that lacks it: the column's default (UseDefault, if unset), null (UseNull), or a bad row (Fail). StarRocks has no UseDefault, and gives null if unset."
                    enum:
                    - UseDefault
                    - UseNull
                    - Fail
                    type: string
                  onOutOfRange:
                    description: "What a date outside the years 0 to 9999, such as PostgreSQL's `infinity`, becomes in Avro, Protobuf or a Debezium event: a bad row (Fail, if unset), null (UseNull), or 0001-01-01 or 9999-12-31 (Clamp). The last two also load null for a number that is NaN or infinite."
                    enum:
                    - Fail
                    - UseNull
                    - Clamp
                    type: string
                  outerArray:
                    description: Whether an array in a row's place gives one row for each element.
                    type: boolean
                  registry:
                    description: "Avro and Protobuf: the schema registry, for messages that name their schema."
                    properties:
                      bearer:
                        description: Logs in with a bearer token, and not a password.
                        properties:
                          audience:
                            description: The audience to ask for, where the provider wants one.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          identityPoolId:
                            description: "Confluent Cloud: the identity pool, such as `pool-xyz`."
                            maxLength: 256
                            type: string
                            x-kubernetes-validations:
                            - message: must be printable ASCII with no space
                              rule: self.matches(r'^([!-~]+)$')
                          logicalCluster:
                            description: "Confluent Cloud: the registry's cluster, such as `lsrc-abc123`."
                            maxLength: 256
                            type: string
                            x-kubernetes-validations:
                            - message: must be printable ASCII with no space
                              rule: self.matches(r'^([!-~]+)$')
                          scope:
                            description: The scopes to ask for, separated by spaces.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          tls:
                            description: For a token endpoint with a private CA, or one that wants a client certificate.
                            properties:
                              caSecretRef:
                                description: >-
                                  A Secret in the job's namespace with the CA certificates to trust. If unset,
                                  the public authorities are trusted. The server's name is always checked.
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
                              certificateSecretRef:
                                description: "For mutual TLS: a Secret in the job's namespace with the keys tls.crt and tls.key, as cert-manager writes them, or user.crt and user.key, as Strimzi does."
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
                            type: object
                          tokenUrl:
                            description: >-
                              The OAuth endpoint that issues tokens, by the client credentials grant. If
                              unset, the Secret holds the token.
                            maxLength: 512
                            type: string
                            x-kubernetes-validations:
                            - message: must be an https URL, with no login or query
                              rule: >-
                                self.matches(r'^(https://(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+)(:[0-9]{1,5})?(/[A-Za-z0-9._~:/%-]*)?)$')
                        type: object
                        x-kubernetes-validations:
                        - message: scope, audience and tls need tokenUrl
                          rule: has(self.tokenUrl) || !(has(self.scope) || has(self.audience) || has(self.tls))
                      secretRef:
                        description: >-
                          A Secret in the job's namespace with the keys username and password, for a
                          registry that wants a login. For Confluent Cloud they are the API key and its secret.
                          With `bearer` its key is token, or with bearer.tokenUrl its keys are clientId
                          and clientSecret.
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
                      tls:
                        description: For an https registry with a private CA, or one that wants a client certificate.
                        properties:
                          caSecretRef:
                            description: >-
                              A Secret in the job's namespace with the CA certificates to trust. If unset,
                              the public authorities are trusted. The server's name is always checked.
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
                          certificateSecretRef:
                            description: "For mutual TLS: a Secret in the job's namespace with the keys tls.crt and tls.key, as cert-manager writes them, or user.crt and user.key, as Strimzi does."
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
                        type: object
                      url:
                        description: >-
                          Its address, such as `http://schema-registry:8081`. With Apicurio's framing it
                          ends in `/apis/registry/v2` or `/apis/registry/v3`.
                        maxLength: 512
                        type: string
                        x-kubernetes-validations:
                        - message: must be a URL such as http://schema-registry:8081, with no login or query
                          rule: >-
                            self.matches(r'^(https?://(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+)(:[0-9]{1,5})?(/[A-Za-z0-9._~:/-]*)?)$')
                    required:
                    - url
                    type: object
                    x-kubernetes-validations:
                    - message: tls needs an https url
                      rule: "!has(self.tls) || self.url.startsWith('https://')"
                    - message: bearer needs secretRef
                      rule: "!has(self.bearer) || has(self.secretRef)"
                  roots:
                    description: >-
                      Paths to the rows inside a message, such as `$.data`. Each one that the message
                      has gives rows; a message with none is a bad row. If unset, the message itself
                      is the row.
                    items:
                      maxLength: 512
                      type: string
                      x-kubernetes-validations:
                      - message: must start with $, as in $.cart.items[0].sku
                        rule: self.startsWith('$')
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: set
                  schema:
                    description: "Avro and Protobuf: the one schema of messages that name none."
                    properties:
                      configMapRef:
                        description: >-
                          The ConfigMap in the job's namespace that holds the schema. An edit reaches
                          running pods within about a minute.
                        properties:
                          key:
                            description: "The key of the schema: Avro's JSON, a `.proto` file, whose imports are other keys, or a descriptor set from `protoc --descriptor_set_out`."
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            description: The ConfigMap's name.
                            maxLength: 253
                            type: string
                            x-kubernetes-validations:
                            - message: "must be a Kubernetes name: lower-case letters, digits, '-' and '.'"
                              rule: >-
                                self.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$')
                        required:
                        - key
                        - name
                        type: object
                      message:
                        description: "Protobuf: the message type's full name, such as `shop.Order`. It is needed if the file has several."
                        maxLength: 512
                        minLength: 1
                        type: string
                        x-kubernetes-validations:
                        - message: must be a full name such as shop.Order
                          rule: self.matches(r'^([A-Za-z_][A-Za-z0-9_.]*)$')
                    required:
                    - configMapRef
                    type: object
                  separator:
                    description: "Csv: the text between fields. A tab if unset. As in Routine Load, `\\t` is a tab too, and `\\x01` gives bytes in hex."
                    maxLength: 50
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: must not hold a line break
                      rule: self.matches(r'^([^\r\n]*)$')
                  type:
                    default: Json
                    description: >-
                      Json (one or more documents in each message), Csv (one row on each line), Avro
                      or Protobuf.
                    enum:
                    - Json
                    - Csv
                    - Avro
                    - Protobuf
                    type: string
                type: object
                x-kubernetes-validations:
                - message: separator, enclose, escape and emptyAsNull are for type Csv only
                  rule: >-
                    self.type == 'Csv' || !(has(self.separator) || has(self.enclose) ||
                    has(self.escape) || has(self.emptyAsNull))
                - message: >-
                    roots, outerArray, envelope, onMissingField and numbersAsText are not for type
                    Csv
                  rule: >-
                    self.type != 'Csv' || !(has(self.roots) || has(self.outerArray) ||
                    has(self.envelope) || has(self.onMissingField) || has(self.numbersAsText))
                - message: escapeProtects needs escape
                  rule: has(self.escape) || !has(self.escapeProtects)
                - message: logicalTypes and onOutOfRange are not for type Csv
                  rule: self.type != 'Csv' || !(has(self.logicalTypes) || has(self.onOutOfRange))
                - message: types Avro and Protobuf need a registry or a schema, and no other type takes one
                  rule: >-
                    (self.type == 'Avro' || self.type == 'Protobuf') == (has(self.registry) ||
                    has(self.schema))
                - message: set registry or schema, not both
                  rule: "!has(self.registry) || !has(self.schema)"
                - message: framing is for type Json, and for messages whose schema is in a registry
                  rule: "!has(self.framing) || self.type == 'Json' || has(self.registry)"
                - message: schema.message is for type Protobuf only
                  rule: "!has(self.schema) || !has(self.schema.message) || self.type == 'Protobuf'"
                - message: an envelope says where its rows are, so it takes no roots or outerArray
                  rule: "!has(self.envelope) || !(has(self.roots) || has(self.outerArray))"
              load:
                description: How rows are sent, and how the warehouse writes them.
                properties:
                  compression:
                    description: "Compresses request bodies, at a cost in the loader's CPU: None (if unset), Gzip or Lz4. Older releases take compressed CSV only."
                    enum:
                    - None
                    - Gzip
                    - Lz4
                    type: string
                  deleteWhere:
                    description: "With mergeType Merge: a SQL condition on the fields, such as `op = 'D'`."
                    maxLength: 8192
                    minLength: 1
                    type: string
                  headers:
                    additionalProperties:
                      maxLength: 256
                      minLength: 1
                      type: string
                      x-kubernetes-validations:
                      - message: must not hold control characters
                        rule: self.matches(r'^([^\x00-\x1f\x7f]*)$')
                    description: "Further Stream Load headers, from those that change no row. Doris: cloud_cluster, comment, compute_group, enable_profile, exec_mem_limit, load_to_single_tablet, memtable_on_sink_node and send_batch_parallelism. StarRocks: exec_mem_limit, load_dop, load_mem_limit, partial_update_mode, transmission_compression_type and warehouse."
                    maxProperties: 16
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        may hold only cloud_cluster, comment, compute_group, enable_profile,
                        exec_mem_limit, load_dop, load_mem_limit, load_to_single_tablet, memtable_on_sink_node,
                        partial_update_mode, send_batch_parallelism, transmission_compression_type, warehouse
                      rule: >-
                        self.all(name, name in ["cloud_cluster", "comment", "compute_group",
                        "enable_profile", "exec_mem_limit", "load_dop", "load_mem_limit", "load_to_single_tablet",
                        "memtable_on_sink_node", "partial_update_mode", "send_batch_parallelism",
                        "transmission_compression_type", "warehouse"])
                  mergeType:
                    description: >-
                      What rows do in a unique-key table. Append (if unset) inserts or replaces.
                      Delete removes the row of each key. Merge deletes where `deleteWhere` holds, and
                      appends the rest.
                    enum:
                    - Append
                    - Merge
                    - Delete
                    type: string
                  onNewKey:
                    description: "What a partial update does with a key that is not in the table: Append (if unset) or Fail. Before Doris 3.1, Append needs strictMode false and Fail needs it true."
                    enum:
                    - Append
                    - Fail
                    type: string
                  partialUpdate:
                    description: "Updates some columns of a merge-on-write table, and keeps the others. Fixed sets those in `columns`. Flexible sets those that each row has, and needs Doris 3.1 or later. With format.envelope, it keeps the values that an update leaves out. In StarRocks: Fixed only, on a primary-key table."
                    enum:
                    - Fixed
                    - Flexible
                    type: string
                  partitions:
                    description: The table's partitions to load. A row that belongs in another is a bad row.
                    items:
                      maxLength: 256
                      type: string
                      x-kubernetes-validations:
                      - message: must be one partition's name
                        rule: self.matches(r'^([^\x00-\x20\x7f,]+)$')
                    maxItems: 256
                    type: array
                  sendAs:
                    description: "How Json, Avro and Protobuf rows travel to the warehouse: as Json (if unset), or as Csv, which is smaller and needs `columns` and format.onMissingField."
                    enum:
                    - Json
                    - Csv
                    type: string
                  sequenceColumn:
                    description: "For a table with a sequence type: the field whose highest value decides which row of a key stays. In StarRocks: that column of a primary-key table."
                    maxLength: 256
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: must not hold control characters
                      rule: self.matches(r'^([^\x00-\x1f\x7f]*)$')
                  strictMode:
                    description: >-
                      Whether a value that does not fit its column's type makes a bad row. True if
                      unset. With false, Routine Load's default, such a value silently becomes null.
                    type: boolean
                  temporaryPartitions:
                    description: As `partitions`, for the table's temporary partitions.
                    items:
                      maxLength: 256
                      type: string
                      x-kubernetes-validations:
                      - message: must be one partition's name
                        rule: self.matches(r'^([^\x00-\x20\x7f,]+)$')
                    maxItems: 256
                    type: array
                  timeZone:
                    description: "The time zone for date functions, and into which times with an offset are moved, such as `Asia/Shanghai` or `+08:00`. The warehouse's global time_zone if unset. In StarRocks: for date functions only."
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: must be a time zone such as Asia/Shanghai, UTC or +08:00
                      rule: self.matches(r'^([A-Za-z0-9_/+:-]+)$')
                type: object
                x-kubernetes-validations:
                - message: "mergeType: Merge and deleteWhere go together"
                  rule: (has(self.mergeType) && self.mergeType == 'Merge') == has(self.deleteWhere)
                - message: set partitions or temporaryPartitions, not both
                  rule: "!has(self.partitions) || !has(self.temporaryPartitions)"
                - message: onNewKey is for a partialUpdate
                  rule: "!has(self.onNewKey) || has(self.partialUpdate)"
              maxLag:
                description: >-
                  The age of the oldest unloaded message at which the job counts as Lagging. The
                  nearer a job is to it, the sooner it gets a slot. If unset, 60s or 3 times
                  batch.maxInterval, whichever is longer.
                maxLength: 32
                type: string
                x-kubernetes-validations:
                - message: must be a duration from 1s to 720h, such as 10s or 1m30s
                  rule: >-
                    self.matches(r'^([0-9]{1,6}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$') && duration(self)
                    >= duration('1s') && duration(self) <= duration('720h')
              metadataColumns:
                description: >-
                  Columns of the table that record where each row came from. With `batch`, a load
                  whose outcome the warehouse has forgotten is settled from the table, with no
                  one's help. If unset, a job that creates its table has _topic, _partition, _offset
                  and _batch; {} gives it none.
                properties:
                  batch:
                    description: A VARCHAR(128) column for the label of the load that brought the row.
                    maxLength: 256
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: must not hold control characters
                      rule: self.matches(r'^([^\x00-\x1f\x7f]*)$')
                  deleted:
                    description: "With deletes: Mark, a BOOLEAN column that is true in a deleted row. If unset, _deleted."
                    maxLength: 256
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: must not hold control characters
                      rule: self.matches(r'^([^\x00-\x1f\x7f]*)$')
                  headers:
                    additionalProperties:
                      maxLength: 256
                      minLength: 1
                      type: string
                      x-kubernetes-validations:
                      - message: must not hold control characters
                        rule: self.matches(r'^([^\x00-\x1f\x7f]*)$')
                    description: "Columns for Kafka headers, as `column: header`. The last header of that name gives the value, which must be UTF-8 text; a message without one gives null."
                    maxProperties: 64
                    type: object
                  key:
                    description: >-
                      A column for the message's key, which must be UTF-8 text or, in an Avro job,
                      Avro.
                    maxLength: 256
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: must not hold control characters
                      rule: self.matches(r'^([^\x00-\x1f\x7f]*)$')
                  offset:
                    description: A BIGINT column for the message's offset.
                    maxLength: 256
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: must not hold control characters
                      rule: self.matches(r'^([^\x00-\x1f\x7f]*)$')
                  partition:
                    description: An INT column for the message's partition.
                    maxLength: 256
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: must not hold control characters
                      rule: self.matches(r'^([^\x00-\x1f\x7f]*)$')
                  sourceTable:
                    description: A text column for the table that a change event comes from, such as shop.orders.
                    maxLength: 256
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: must not hold control characters
                      rule: self.matches(r'^([^\x00-\x1f\x7f]*)$')
                  timestamp:
                    description: A DATETIME(3) column for the message's timestamp, in the load's time zone.
                    maxLength: 256
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: must not hold control characters
                      rule: self.matches(r'^([^\x00-\x1f\x7f]*)$')
                  timestampMillis:
                    description: A BIGINT column for the message's timestamp, in milliseconds since 1970.
                    maxLength: 256
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: must not hold control characters
                      rule: self.matches(r'^([^\x00-\x1f\x7f]*)$')
                  topic:
                    description: A VARCHAR(249) column for the message's topic.
                    maxLength: 256
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: must not hold control characters
                      rule: self.matches(r'^([^\x00-\x1f\x7f]*)$')
                type: object
              otherColumns:
                description: "What the table's columns get that `columns` leaves out, if it lists any field: their default (Default, if unset), or the row's key of the same name (ByName)."
                enum:
                - Default
                - ByName
                type: string
              podTemplate:
                description: >-
                  The loader pods' resources, nodes, labels and annotations. A change replaces
                  the pods, one at a time. Their image, service account and security settings are the
                  operator's.
                properties:
                  affinity:
                    description: The nodes and pods to run on, beside or away from, as in a pod's spec.
                    properties:
                      nodeAffinity:
                        description: Describes node affinity scheduling rules for the pod.
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              The scheduler will prefer to schedule pods to nodes that satisfy the affinity
                              expressions specified by this field, but it may choose a node that violates one or
                              more of the expressions. The node that is most preferred is the one with the
                              greatest sum of weights, i.e. for each node that meets all of the scheduling
                              requirements (resource request, requiredDuringScheduling affinity expressions, etc.),
                              compute a sum by iterating through the elements of this field and adding "weight"
                              to the sum if the node matches the corresponding matchExpressions; the node(s)
                              with the highest sum are the most preferred.
                            items:
                              description: >-
                                An empty preferred scheduling term matches all objects with implicit weight 0
                                (i.e. it's a no-op). A null preferred scheduling term matches no objects (i.e. is
                                also a no-op).
                              properties:
                                preference:
                                  description: A node selector term, associated with the corresponding weight.
                                  properties:
                                    matchExpressions:
                                      description: A list of node selector requirements by node's labels.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      description: A list of node selector requirements by node's fields.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                weight:
                                  description: >-
                                    Weight associated with matching the corresponding nodeSelectorTerm, in the
                                    range 1-100.
                                  format: int32
                                  type: integer
                              required:
                              - preference
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              If the affinity requirements specified by this field are not met at scheduling
                              time, the pod will not be scheduled onto the node. If the affinity requirements
                              specified by this field cease to be met at some point during pod execution (e.g.
                              due to an update), the system may or may not try to eventually evict the pod from
                              its node.
                            properties:
                              nodeSelectorTerms:
                                description: Required. A list of node selector terms. The terms are ORed.
                                items:
                                  description: >-
                                    A null or empty node selector term matches no objects. The requirements of them
                                    are ANDed. The TopologySelectorTerm type implements a subset of the
                                    NodeSelectorTerm.
                                  properties:
                                    matchExpressions:
                                      description: A list of node selector requirements by node's labels.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      description: A list of node selector requirements by node's fields.
                                      items:
                                        description: >-
                                          A node selector requirement is a selector that contains values, a key, and an
                                          operator that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector applies to.
                                            type: string
                                          operator:
                                            description: >-
                                              Represents a key's relationship to a set of values. Valid operators are In,
                                              NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: >-
                                              An array of string values. If the operator is In or NotIn, the values array
                                              must be non-empty. If the operator is Exists or DoesNotExist, the values array must
                                              be empty. If the operator is Gt or Lt, the values array must have a single
                                              element, which will be interpreted as an integer. This array is replaced during a
                                              strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                type: array
                            required:
                            - nodeSelectorTerms
                            type: object
                        type: object
                      podAffinity:
                        description: >-
                          Describes pod affinity scheduling rules (e.g. co-locate this pod in the same
                          node, zone, etc. as some other pod(s)).
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              The scheduler will prefer to schedule pods to nodes that satisfy the affinity
                              expressions specified by this field, but it may choose a node that violates one or
                              more of the expressions. The node that is most preferred is the one with the
                              greatest sum of weights, i.e. for each node that meets all of the scheduling
                              requirements (resource request, requiredDuringScheduling affinity expressions, etc.),
                              compute a sum by iterating through the elements of this field and adding "weight"
                              to the sum if the node has pods which matches the corresponding podAffinityTerm;
                              the node(s) with the highest sum are the most preferred.
                            items:
                              description: >-
                                The weights of all of the matched WeightedPodAffinityTerm fields are added
                                per-node to find the most preferred node(s)
                              properties:
                                podAffinityTerm:
                                  description: Required. A pod affinity term, associated with the corresponding weight.
                                  properties:
                                    labelSelector:
                                      description: >-
                                        A label query over a set of resources, in this case pods. If it's null, this
                                        PodAffinityTerm matches with no Pods.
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
                                    matchLabelKeys:
                                      description: >-
                                        MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                        select the group of existing pods which pods will be taken into consideration for
                                        the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                        labels will be ignored. The default value is empty. The same key is forbidden to
                                        exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                        set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      description: >-
                                        MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key notin
                                        (value)` to select the group of existing pods which pods will be taken into
                                        consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                        incoming pod labels will be ignored. The default value is empty. The same key is
                                        forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                        cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      description: >-
                                        A label query over the set of namespaces that the term applies to. The term is
                                        applied to the union of the namespaces selected by this field and the ones listed
                                        in the namespaces field. null selector and null or empty namespaces list means
                                        "this pod's namespace". An empty selector ({}) matches all namespaces.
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
                                    namespaces:
                                      description: >-
                                        namespaces specifies a static list of namespace names that the term applies to.
                                        The term is applied to the union of the namespaces listed in this field and the
                                        ones selected by namespaceSelector. null or empty namespaces list and null
                                        namespaceSelector means "this pod's namespace".
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      description: >-
                                        This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                        the pods matching the labelSelector in the specified namespaces, where
                                        co-located is defined as running on a node whose value of the label with key topologyKey
                                        matches that of any node on which any of the selected pods is running. Empty
                                        topologyKey is not allowed.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  description: >-
                                    weight associated with matching the corresponding podAffinityTerm, in the range
                                    1-100.
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              If the affinity requirements specified by this field are not met at scheduling
                              time, the pod will not be scheduled onto the node. If the affinity requirements
                              specified by this field cease to be met at some point during pod execution (e.g.
                              due to a pod label update), the system may or may not try to eventually evict the
                              pod from its node. When there are multiple elements, the lists of nodes
                              corresponding to each podAffinityTerm are intersected, i.e. all terms must be satisfied.
                            items:
                              description: >-
                                Defines a set of pods (namely those matching the labelSelector relative to the
                                given namespace(s)) that this pod should be co-located (affinity) or not
                                co-located (anti-affinity) with, where co-located is defined as running on a node whose
                                value of the label with key <topologyKey> matches that of any node on which a pod
                                of the set of pods is running
                              properties:
                                labelSelector:
                                  description: >-
                                    A label query over a set of resources, in this case pods. If it's null, this
                                    PodAffinityTerm matches with no Pods.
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
                                matchLabelKeys:
                                  description: >-
                                    MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                    select the group of existing pods which pods will be taken into consideration for
                                    the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                    labels will be ignored. The default value is empty. The same key is forbidden to
                                    exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                    set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  description: >-
                                    MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key notin
                                    (value)` to select the group of existing pods which pods will be taken into
                                    consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                    incoming pod labels will be ignored. The default value is empty. The same key is
                                    forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                    cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  description: >-
                                    A label query over the set of namespaces that the term applies to. The term is
                                    applied to the union of the namespaces selected by this field and the ones listed
                                    in the namespaces field. null selector and null or empty namespaces list means
                                    "this pod's namespace". An empty selector ({}) matches all namespaces.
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
                                namespaces:
                                  description: >-
                                    namespaces specifies a static list of namespace names that the term applies to.
                                    The term is applied to the union of the namespaces listed in this field and the
                                    ones selected by namespaceSelector. null or empty namespaces list and null
                                    namespaceSelector means "this pod's namespace".
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  description: >-
                                    This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                    the pods matching the labelSelector in the specified namespaces, where
                                    co-located is defined as running on a node whose value of the label with key topologyKey
                                    matches that of any node on which any of the selected pods is running. Empty
                                    topologyKey is not allowed.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                      podAntiAffinity:
                        description: >-
                          Describes pod anti-affinity scheduling rules (e.g. avoid putting this pod in
                          the same node, zone, etc. as some other pod(s)).
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              The scheduler will prefer to schedule pods to nodes that satisfy the
                              anti-affinity expressions specified by this field, but it may choose a node that violates
                              one or more of the expressions. The node that is most preferred is the one with
                              the greatest sum of weights, i.e. for each node that meets all of the scheduling
                              requirements (resource request, requiredDuringScheduling anti-affinity expressions,
                              etc.), compute a sum by iterating through the elements of this field and adding
                              "weight" to the sum if the node has pods which matches the corresponding
                              podAffinityTerm; the node(s) with the highest sum are the most preferred.
                            items:
                              description: >-
                                The weights of all of the matched WeightedPodAffinityTerm fields are added
                                per-node to find the most preferred node(s)
                              properties:
                                podAffinityTerm:
                                  description: Required. A pod affinity term, associated with the corresponding weight.
                                  properties:
                                    labelSelector:
                                      description: >-
                                        A label query over a set of resources, in this case pods. If it's null, this
                                        PodAffinityTerm matches with no Pods.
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
                                    matchLabelKeys:
                                      description: >-
                                        MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                        select the group of existing pods which pods will be taken into consideration for
                                        the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                        labels will be ignored. The default value is empty. The same key is forbidden to
                                        exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                        set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      description: >-
                                        MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                        into consideration. The keys are used to lookup values from the incoming pod
                                        labels, those key-value labels are merged with `labelSelector` as `key notin
                                        (value)` to select the group of existing pods which pods will be taken into
                                        consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                        incoming pod labels will be ignored. The default value is empty. The same key is
                                        forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                        cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      description: >-
                                        A label query over the set of namespaces that the term applies to. The term is
                                        applied to the union of the namespaces selected by this field and the ones listed
                                        in the namespaces field. null selector and null or empty namespaces list means
                                        "this pod's namespace". An empty selector ({}) matches all namespaces.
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
                                    namespaces:
                                      description: >-
                                        namespaces specifies a static list of namespace names that the term applies to.
                                        The term is applied to the union of the namespaces listed in this field and the
                                        ones selected by namespaceSelector. null or empty namespaces list and null
                                        namespaceSelector means "this pod's namespace".
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      description: >-
                                        This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                        the pods matching the labelSelector in the specified namespaces, where
                                        co-located is defined as running on a node whose value of the label with key topologyKey
                                        matches that of any node on which any of the selected pods is running. Empty
                                        topologyKey is not allowed.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  description: >-
                                    weight associated with matching the corresponding podAffinityTerm, in the range
                                    1-100.
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: >-
                              If the anti-affinity requirements specified by this field are not met at
                              scheduling time, the pod will not be scheduled onto the node. If the anti-affinity
                              requirements specified by this field cease to be met at some point during pod
                              execution (e.g. due to a pod label update), the system may or may not try to eventually
                              evict the pod from its node. When there are multiple elements, the lists of nodes
                              corresponding to each podAffinityTerm are intersected, i.e. all terms must be
                              satisfied.
                            items:
                              description: >-
                                Defines a set of pods (namely those matching the labelSelector relative to the
                                given namespace(s)) that this pod should be co-located (affinity) or not
                                co-located (anti-affinity) with, where co-located is defined as running on a node whose
                                value of the label with key <topologyKey> matches that of any node on which a pod
                                of the set of pods is running
                              properties:
                                labelSelector:
                                  description: >-
                                    A label query over a set of resources, in this case pods. If it's null, this
                                    PodAffinityTerm matches with no Pods.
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
                                matchLabelKeys:
                                  description: >-
                                    MatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key in (value)` to
                                    select the group of existing pods which pods will be taken into consideration for
                                    the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming pod
                                    labels will be ignored. The default value is empty. The same key is forbidden to
                                    exist in both matchLabelKeys and labelSelector. Also, matchLabelKeys cannot be
                                    set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  description: >-
                                    MismatchLabelKeys is a set of pod label keys to select which pods will be taken
                                    into consideration. The keys are used to lookup values from the incoming pod
                                    labels, those key-value labels are merged with `labelSelector` as `key notin
                                    (value)` to select the group of existing pods which pods will be taken into
                                    consideration for the incoming pod's pod (anti) affinity. Keys that don't exist in the
                                    incoming pod labels will be ignored. The default value is empty. The same key is
                                    forbidden to exist in both mismatchLabelKeys and labelSelector. Also, mismatchLabelKeys
                                    cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  description: >-
                                    A label query over the set of namespaces that the term applies to. The term is
                                    applied to the union of the namespaces selected by this field and the ones listed
                                    in the namespaces field. null selector and null or empty namespaces list means
                                    "this pod's namespace". An empty selector ({}) matches all namespaces.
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
                                namespaces:
                                  description: >-
                                    namespaces specifies a static list of namespace names that the term applies to.
                                    The term is applied to the union of the namespaces listed in this field and the
                                    ones selected by namespaceSelector. null or empty namespaces list and null
                                    namespaceSelector means "this pod's namespace".
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  description: >-
                                    This pod should be co-located (affinity) or not co-located (anti-affinity) with
                                    the pods matching the labelSelector in the specified namespaces, where
                                    co-located is defined as running on a node whose value of the label with key topologyKey
                                    matches that of any node on which any of the selected pods is running. Empty
                                    topologyKey is not allowed.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                    type: object
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations to add to the pods.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: "these are the operator's to set: routineload.dev/*"
                      rule: self.all(key, !key.startsWith('routineload.dev/'))
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels to add to the pods. Those that the operator sets cannot be changed.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: "these are the operator's to set: routineload.dev/*, app.kubernetes.io/component, app.kubernetes.io/managed-by, app.kubernetes.io/name, pod-template-hash"
                      rule: >-
                        self.all(key, !key.startsWith('routineload.dev/') && key !=
                        'app.kubernetes.io/component' && key != 'app.kubernetes.io/managed-by' && key !=
                        'app.kubernetes.io/name' && key != 'pod-template-hash')
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: The labels that a node must have, as in a pod's spec.
                    maxProperties: 64
                    type: object
                  priorityClassName:
                    description: The pods' PriorityClass. For a job's share of slots, see spec.priority.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: "must be a Kubernetes name: lower-case letters, digits, '-' and '.'"
                      rule: >-
                        self.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$')
                  resources:
                    description: >-
                      What each pod requests and may use. Naming a resource here, such as memory,
                      replaces both the request and the limit that the operator's chart gives it.
                    properties:
                      limits:
                        additionalProperties:
                          maxLength: 32
                          x-kubernetes-int-or-string: true
                        description: "The most that a pod may use, such as {memory: 1Gi}."
                        maxProperties: 16
                        type: object
                      requests:
                        additionalProperties:
                          maxLength: 32
                          x-kubernetes-int-or-string: true
                        description: "What the scheduler sets aside, such as {cpu: 500m, memory: 128Mi}."
                        maxProperties: 16
                        type: object
                    type: object
                  serviceAccountName:
                    description: >-
                      The pods' ServiceAccount, by which they can log in to Amazon MSK. They get no
                      token for the API server. If unset, the namespace's default one.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: "must be a Kubernetes name: lower-case letters, digits, '-' and '.'"
                      rule: >-
                        self.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$')
                  tolerations:
                    description: The taints that the pods tolerate, as in a pod's spec.
                    items:
                      description: >-
                        The pod this Toleration is attached to tolerates any taint that matches the
                        triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: >-
                            Effect indicates the taint effect to match. Empty means match all taint
                            effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: >-
                            Key is the taint key that the toleration applies to. Empty means match all
                            taint keys. If the key is empty, operator must be Exists; this combination means to
                            match all values and all keys.
                          type: string
                        operator:
                          description: >-
                            Operator represents a key's relationship to the value. Valid operators are
                            Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                            that a pod can tolerate all taints of a particular category.
                          type: string
                        tolerationSeconds:
                          description: >-
                            TolerationSeconds represents the period of time the toleration (which must be
                            of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                            default, it is not set, which means tolerate the taint forever (do not evict). Zero
                            and negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: >-
                            Value is the taint value the toleration matches to. If the operator is Exists,
                            the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    maxItems: 64
                    type: array
                  topologySpreadConstraints:
                    description: >-
                      How the pods spread, as in a pod's spec. One with no labelSelector counts this
                      job's pods. If unset, they spread over nodes where they can; [] leaves it to the
                      scheduler's defaults.
                    items:
                      description: >-
                        TopologySpreadConstraint specifies how to spread matching pods among the given
                        topology.
                      properties:
                        labelSelector:
                          description: >-
                            LabelSelector is used to find matching pods. Pods that match this label
                            selector are counted to determine the number of pods in their corresponding topology
                            domain.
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
                        matchLabelKeys:
                          description: |-
                            MatchLabelKeys is a set of pod label keys to select the pods over which spreading will be calculated. The keys are used to lookup values from the incoming pod labels, those key-value labels are ANDed with labelSelector to select the group of existing pods over which spreading will be calculated for the incoming pod. The same key is forbidden to exist in both MatchLabelKeys and LabelSelector. MatchLabelKeys cannot be set when LabelSelector isn't set. Keys that don't exist in the incoming pod labels will be ignored. A null or empty list means only match against labelSelector.

                            This is a beta field and requires the MatchLabelKeysInPodTopologySpread feature gate to be enabled (enabled by default).
                          items:
                            type: string
                          type: array
                        maxSkew:
                          description: "MaxSkew describes the degree to which pods may be unevenly distributed. When `whenUnsatisfiable=DoNotSchedule`, it is the maximum permitted difference between the number of matching pods in the target topology and the global minimum. The global minimum is the minimum number of matching pods in an eligible domain or zero if the number of eligible domains is less than MinDomains. For example, in a 3-zone cluster, MaxSkew is set to 1, and pods with the same labelSelector spread as 2/2/1: In this case, the global minimum is 1. | zone1 | zone2 | zone3 | |  P P  |  P P  |   P   | - if MaxSkew is 1, incoming pod can only be scheduled to zone3 to become 2/2/2; scheduling it onto zone1(zone2) would make the ActualSkew(3-1) on zone1(zone2) violate MaxSkew(1). - if MaxSkew is 2, incoming pod can be scheduled onto any zone. When `whenUnsatisfiable=ScheduleAnyway`, it is used to give higher precedence to topologies that satisfy it. It's a required field. Default value is 1 and 0 is not allowed."
                          format: int32
                          type: integer
                        minDomains:
                          description: |-
                            MinDomains indicates a minimum number of eligible domains. When the number of eligible domains with matching topology keys is less than minDomains, Pod Topology Spread treats "global minimum" as 0, and then the calculation of Skew is performed. And when the number of eligible domains with matching topology keys equals or greater than minDomains, this value has no effect on scheduling. As a result, when the number of eligible domains is less than minDomains, scheduler won't schedule more than maxSkew Pods to those domains. If value is nil, the constraint behaves as if MinDomains is equal to 1. Valid values are integers greater than 0. When value is not nil, WhenUnsatisfiable must be DoNotSchedule.

                            For example, in a 3-zone cluster, MaxSkew is set to 2, MinDomains is set to 5 and pods with the same labelSelector spread as 2/2/2: | zone1 | zone2 | zone3 | |  P P  |  P P  |  P P  | The number of domains is less than 5(MinDomains), so "global minimum" is treated as 0. In this situation, new pod with the same labelSelector cannot be scheduled, because computed skew will be 3(3 - 0) if new Pod is scheduled to any of the three zones, it will violate MaxSkew.
                          format: int32
                          type: integer
                        nodeAffinityPolicy:
                          description: |-
                            NodeAffinityPolicy indicates how we will treat Pod's nodeAffinity/nodeSelector when calculating pod topology spread skew. Options are: - Honor: only nodes matching nodeAffinity/nodeSelector are included in the calculations. - Ignore: nodeAffinity/nodeSelector are ignored. All nodes are included in the calculations.

                            If this value is nil, the behavior is equivalent to the Honor policy.
                          type: string
                        nodeTaintsPolicy:
                          description: |-
                            NodeTaintsPolicy indicates how we will treat node taints when calculating pod topology spread skew. Options are: - Honor: nodes without taints, along with tainted nodes for which the incoming pod has a toleration, are included. - Ignore: node taints are ignored. All nodes are included.

                            If this value is nil, the behavior is equivalent to the Ignore policy.
                          type: string
                        topologyKey:
                          description: >-
                            TopologyKey is the key of node labels. Nodes that have a label with this key
                            and identical values are considered to be in the same topology. We consider each
                            <key, value> as a "bucket", and try to put balanced number of pods into each
                            bucket. We define a domain as a particular instance of a topology. Also, we define an
                            eligible domain as a domain whose nodes meet the requirements of
                            nodeAffinityPolicy and nodeTaintsPolicy. e.g. If TopologyKey is "kubernetes.io/hostname", each
                            Node is a domain of that topology. And, if TopologyKey is
                            "topology.kubernetes.io/zone", each zone is a domain of that topology. It's a required field.
                          type: string
                        whenUnsatisfiable:
                          description: "WhenUnsatisfiable indicates how to deal with a pod if it doesn't satisfy the spread constraint. - DoNotSchedule (default) tells the scheduler not to schedule it. - ScheduleAnyway tells the scheduler to schedule the pod in any location,   but giving higher precedence to topologies that would help reduce the   skew. A constraint is considered \"Unsatisfiable\" for an incoming pod if and only if every possible node assignment for that pod would violate \"MaxSkew\" on some topology. For example, in a 3-zone cluster, MaxSkew is set to 1, and pods with the same labelSelector spread as 3/1/1: | zone1 | zone2 | zone3 | | P P P |   P   |   P   | If WhenUnsatisfiable is set to DoNotSchedule, incoming pod can only be scheduled to zone2(zone3) to become 3/2/1(3/1/2) as ActualSkew(2-1) on zone2(zone3) satisfies MaxSkew(1). In other words, the cluster can still be imbalanced, but scheduler won't make it *more* imbalanced. It's a required field."
                          type: string
                      required:
                      - maxSkew
                      - topologyKey
                      - whenUnsatisfiable
                      type: object
                    maxItems: 16
                    type: array
                type: object
              precedingFilter:
                description: >-
                  A SQL condition on the fields as they are in the message, ahead of mapping. To
                  test a field that does not reach the table unchanged, also set
                  metadataColumns.offset or partition.
                maxLength: 8192
                minLength: 1
                type: string
              priority:
                description: >-
                  How much this job's lag counts when the target's slots are short, as a weight
                  from 1 to 100. No job is starved, whatever its priority. If unset, 10, or 1 for a
                  backfill.
                format: int32
                maximum: 100
                minimum: 1
                type: integer
              recovery:
                description: >-
                  Your answers to halts that only a person can judge; status.halted gives the
                  entry to add. Each entry acts once, so one that is left here afterwards does nothing.
                properties:
                  batches:
                    description: "Answers to RangeInDoubt: how loads ended that the warehouse has forgotten. A wrong answer loses or doubles the batch's rows, so look in the table first."
                    items:
                      description: How one load ended.
                      properties:
                        label:
                          description: The load's label, from the message in status.halted.
                          maxLength: 128
                          minLength: 1
                          type: string
                        outcome:
                          description: "Committed if its rows are in the table: the job goes on after them. Aborted if they are not: the job loads them again."
                          enum:
                          - Committed
                          - Aborted
                          type: string
                      required:
                      - label
                      - outcome
                      type: object
                    maxItems: 256
                    type: array
                    x-kubernetes-list-map-keys:
                    - label
                    x-kubernetes-list-type: map
                  offsets:
                    description: "Answers to OffsetReset and OffsetBeyondEnd: where those partitions go on."
                    items:
                      description: Where one halted partition goes on.
                      properties:
                        haltId:
                          description: "Needed only if status.halted gives one: for a halt at an offset that an older entry names."
                          maxLength: 64
                          minLength: 1
                          type: string
                        haltedAt:
                          description: >-
                            The offset named in status.halted. The entry answers that halt, and none that
                            begins later.
                          format: int64
                          minimum: 0
                          type: integer
                        partition:
                          description: The partition's number.
                          format: int32
                          minimum: 0
                          type: integer
                        resumeAt:
                          description: The next offset to load.
                          format: int64
                          minimum: 0
                          type: integer
                        topic:
                          description: The partition's topic. A job with several topics needs it.
                          maxLength: 249
                          minLength: 1
                          type: string
                      required:
                      - haltedAt
                      - partition
                      - resumeAt
                      type: object
                    maxItems: 1024
                    type: array
                type: object
              replay:
                description: >-
                  Moves the job to a time or to offsets, once for each token, so it can stay in
                  Git. The loaders stop, and start again from there. Rows that are already in the
                  table stay in it.
                properties:
                  from:
                    description: "Where every partition goes: Earliest, Latest, or an RFC 3339 time that has passed."
                    maxLength: 40
                    type: string
                    x-kubernetes-validations:
                    - message: must be Earliest, Latest, or an RFC 3339 time such as 2026-01-31T08:00:00Z
                      rule: >-
                        self.matches(r'^(Earliest|Latest|[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])T([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9]))$')
                  offsets:
                    additionalProperties:
                      format: int64
                      type: integer
                    description: "The next offset to read, by partition number, such as {\"0\": 1200}, or with several topics {\"orders/0\": 1200}. Wins over `from`. With no `from`, the other partitions stay where they are."
                    maxProperties: 4096
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be a partition's number, or with several topics topic/number
                      rule: self.all(p, p.matches('^([^/]+/)?(0|[1-9][0-9]{0,8})$'))
                    - message: offsets must not be negative; use from for Earliest or Latest
                      rule: self.all(p, self[p] >= 0)
                  tables:
                    description: With `routing`, the tables whose topics are moved. If unset, all are.
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                      x-kubernetes-validations:
                      - message: must not hold control characters
                        rule: self.matches(r'^([^\x00-\x1f\x7f]*)$')
                    maxItems: 256
                    type: array
                  token:
                    description: >-
                      Names this replay, such as fix-prices-2. The job's last 16 tokens are stored
                      with its offsets, and none of them is carried out again.
                    maxLength: 40
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: may hold only letters, digits, '.', '_' and '-'
                      rule: self.matches(r'^([A-Za-z0-9._-]*)$')
                required:
                - token
                type: object
                x-kubernetes-validations:
                - message: say where to go, with from or offsets
                  rule: has(self.from) || (has(self.offsets) && size(self.offsets) > 0)
                - message: a token is carried out once, so another replay needs another token
                  rule: self.token != oldSelf.token || self == oldSelf
              routing:
                description: Gives each topic its own table, in place of target.table.
                properties:
                  by:
                    description: "What the routes are matched against. Topic (if unset) is the topic's name. The others are for a topic that mixes tables: SourceTable is a change event's database.table, with PostgreSQL's schema between the two; Path and Header are set below; Key is the message's key; and Prefix is the text before the first | of the value, as in Doris's multi-table Routine Load."
                    enum:
                    - Topic
                    - SourceTable
                    - Path
                    - Header
                    - Key
                    - Prefix
                    type: string
                  header:
                    description: "For by: Header, the Kafka header's name. If a message repeats it, the last one counts."
                    maxLength: 256
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: must not hold control characters
                      rule: self.matches(r'^([^\x00-\x1f\x7f]*)$')
                  onNoRoute:
                    description: >-
                      What to do with a topic or message that no route matches. Halt (if unset) does
                      not load the topic, or holds the partition at the message, and says so in
                      status.tables. Ignore only counts it.
                    enum:
                    - Halt
                    - Ignore
                    type: string
                  path:
                    description: "For by: Path, the value's place in the message, such as `$.table`. With format.envelope, roots or outerArray, it must start with `$$`."
                    maxLength: 512
                    type: string
                    x-kubernetes-validations:
                    - message: must start with $, as in $.cart.items[0].sku
                      rule: self.startsWith('$')
                  routes:
                    description: "The first route that matches wins. A topic keeps the table that it started with: if an edit gives it another, that topic stops. Messages follow an edit, from the first that is not loaded."
                    items:
                      description: >-
                        Where the topics or messages that match go, and how their settings differ from
                        the job's.
                      properties:
                        columns:
                          description: Replaces spec.columns.
                          items:
                            description: A field of the message, or a column that is computed.
                            properties:
                              expression:
                                description: SQL over the fields, which the warehouse evaluates, such as `from_unixtime(ts)`.
                                maxLength: 8192
                                minLength: 1
                                type: string
                              fallbackPaths:
                                description: Tried in order where `path` is absent. A null that is present counts as found.
                                items:
                                  maxLength: 512
                                  type: string
                                maxItems: 8
                                type: array
                              name:
                                description: >-
                                  The table's column. A name that is not in the table is a field for expressions
                                  to use.
                                maxLength: 256
                                minLength: 1
                                type: string
                              path:
                                description: >-
                                  Where the value is, such as `$.cart.items[0].sku`. `$` is the row, and `$$` the
                                  whole message. If unset, it is the row's key of this name, in any letter case.
                                maxLength: 512
                                type: string
                            required:
                            - name
                            type: object
                          maxItems: 2048
                          type: array
                        deletes:
                          description: Replaces spec.deletes.
                          enum:
                          - Apply
                          - Ignore
                          - Mark
                          type: string
                        ignore:
                          description: True leaves these topics or messages out.
                          type: boolean
                        load:
                          description: Replaces spec.load as a whole.
                          properties:
                            compression:
                              description: "Compresses request bodies, at a cost in the loader's CPU: None (if unset), Gzip or Lz4. Older releases take compressed CSV only."
                              enum:
                              - None
                              - Gzip
                              - Lz4
                              type: string
                            deleteWhere:
                              description: "With mergeType Merge: a SQL condition on the fields, such as `op = 'D'`."
                              maxLength: 8192
                              minLength: 1
                              type: string
                            headers:
                              additionalProperties:
                                maxLength: 256
                                minLength: 1
                                type: string
                              description: "Further Stream Load headers, from those that change no row. Doris: cloud_cluster, comment, compute_group, enable_profile, exec_mem_limit, load_to_single_tablet, memtable_on_sink_node and send_batch_parallelism. StarRocks: exec_mem_limit, load_dop, load_mem_limit, partial_update_mode, transmission_compression_type and warehouse."
                              maxProperties: 16
                              type: object
                            mergeType:
                              description: >-
                                What rows do in a unique-key table. Append (if unset) inserts or replaces.
                                Delete removes the row of each key. Merge deletes where `deleteWhere` holds, and
                                appends the rest.
                              enum:
                              - Append
                              - Merge
                              - Delete
                              type: string
                            onNewKey:
                              description: "What a partial update does with a key that is not in the table: Append (if unset) or Fail. Before Doris 3.1, Append needs strictMode false and Fail needs it true."
                              enum:
                              - Append
                              - Fail
                              type: string
                            partialUpdate:
                              description: "Updates some columns of a merge-on-write table, and keeps the others. Fixed sets those in `columns`. Flexible sets those that each row has, and needs Doris 3.1 or later. With format.envelope, it keeps the values that an update leaves out. In StarRocks: Fixed only, on a primary-key table."
                              enum:
                              - Fixed
                              - Flexible
                              type: string
                            partitions:
                              description: The table's partitions to load. A row that belongs in another is a bad row.
                              items:
                                maxLength: 256
                                type: string
                              maxItems: 256
                              type: array
                            sendAs:
                              description: "How Json, Avro and Protobuf rows travel to the warehouse: as Json (if unset), or as Csv, which is smaller and needs `columns` and format.onMissingField."
                              enum:
                              - Json
                              - Csv
                              type: string
                            sequenceColumn:
                              description: "For a table with a sequence type: the field whose highest value decides which row of a key stays. In StarRocks: that column of a primary-key table."
                              maxLength: 256
                              minLength: 1
                              type: string
                            strictMode:
                              description: >-
                                Whether a value that does not fit its column's type makes a bad row. True if
                                unset. With false, Routine Load's default, such a value silently becomes null.
                              type: boolean
                            temporaryPartitions:
                              description: As `partitions`, for the table's temporary partitions.
                              items:
                                maxLength: 256
                                type: string
                              maxItems: 256
                              type: array
                            timeZone:
                              description: "The time zone for date functions, and into which times with an offset are moved, such as `Asia/Shanghai` or `+08:00`. The warehouse's global time_zone if unset. In StarRocks: for date functions only."
                              maxLength: 64
                              type: string
                          type: object
                        match:
                          description: >-
                            A regular expression that must match the whole name or value, such as
                            `mysql\.shop\.(.+)`.
                          maxLength: 1024
                          minLength: 1
                          type: string
                        otherColumns:
                          description: Replaces spec.otherColumns.
                          enum:
                          - Default
                          - ByName
                          type: string
                        schema:
                          description: Replaces those fields of spec.schema that it sets.
                          properties:
                            createTable:
                              description: "IfMissing creates the table at its first row, from that message's schema: Debezium's, Avro's or Canal's. A table that is dropped later is not created again. Never (if unset) waits for it."
                              enum:
                              - Never
                              - IfMissing
                              type: string
                            key:
                              description: >-
                                The unique key of a created table. If unset, change events give their source's
                                key, and other messages get a table that keeps every row.
                              items:
                                maxLength: 256
                                minLength: 1
                                type: string
                              maxItems: 32
                              type: array
                            onNewField:
                              description: >-
                                Ignore loads the row without the field, and lists the field in
                                status.unknownFields. Halt stops the partition until the table has the column. AddColumn adds the
                                column, and widens one whose source type has grown. If unset, it is Ignore,
                                except that a change event halts if it also lacks a column that was loaded, as after
                                a rename. AddColumn halts there too.
                              enum:
                              - Ignore
                              - Halt
                              - AddColumn
                              type: string
                            partitionBy:
                              description: >-
                                Partitions a created table by time. The warehouse adds each partition when a
                                row needs it.
                              properties:
                                column:
                                  description: >-
                                    A date or time column that is never null. In a table with a unique key, it must
                                    be in the key.
                                  maxLength: 256
                                  minLength: 1
                                  type: string
                                period:
                                  description: "The time that one partition covers: Day, Month or Year."
                                  enum:
                                  - Day
                                  - Month
                                  - Year
                                  type: string
                              required:
                              - column
                              - period
                              type: object
                            properties:
                              additionalProperties:
                                maxLength: 256
                                minLength: 1
                                type: string
                              description: "The properties of a created table, such as {replication_num: \"3\"}. If that one is unset, it is 3, or the number of backends if there are fewer."
                              maxProperties: 32
                              type: object
                            template:
                              description: >-
                                Your own CREATE TABLE, in which ${table} is the table's name, ${columns} the
                                source's columns with their types, and ${key} the names of its key columns.
                              maxLength: 16384
                              minLength: 1
                              type: string
                          type: object
                        table:
                          description: The table, in target.database. $1 and ${name} stand for the groups of `match`.
                          maxLength: 256
                          minLength: 1
                          type: string
                          x-kubernetes-validations:
                          - message: must not hold control characters
                            rule: self.matches(r'^([^\x00-\x1f\x7f]*)$')
                        where:
                          description: Replaces spec.where.
                          maxLength: 8192
                          minLength: 1
                          type: string
                      required:
                      - match
                      type: object
                      x-kubernetes-validations:
                      - message: "needs exactly one of table and ignore: true"
                        rule: has(self.table) != (has(self.ignore) && self.ignore)
                    maxItems: 128
                    minItems: 1
                    type: array
                required:
                - routes
                type: object
                x-kubernetes-validations:
                - message: "path goes with by: Path, which needs it"
                  rule: has(self.path) == (has(self.by) && self.by == 'Path')
                - message: "header goes with by: Header, which needs it"
                  rule: has(self.header) == (has(self.by) && self.by == 'Header')
              schema:
                description: >-
                  Whether the job creates its table, and what happens when the messages have a
                  field that the table lacks.
                properties:
                  createTable:
                    description: "IfMissing creates the table at its first row, from that message's schema: Debezium's, Avro's or Canal's. A table that is dropped later is not created again. Never (if unset) waits for it."
                    enum:
                    - Never
                    - IfMissing
                    type: string
                  key:
                    description: >-
                      The unique key of a created table. If unset, change events give their source's
                      key, and other messages get a table that keeps every row.
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                      x-kubernetes-validations:
                      - message: must not hold control characters
                        rule: self.matches(r'^([^\x00-\x1f\x7f]*)$')
                    maxItems: 32
                    type: array
                  onNewField:
                    description: >-
                      Ignore loads the row without the field, and lists the field in
                      status.unknownFields. Halt stops the partition until the table has the column. AddColumn adds the
                      column, and widens one whose source type has grown. If unset, it is Ignore,
                      except that a change event halts if it also lacks a column that was loaded, as after
                      a rename. AddColumn halts there too.
                    enum:
                    - Ignore
                    - Halt
                    - AddColumn
                    type: string
                  partitionBy:
                    description: >-
                      Partitions a created table by time. The warehouse adds each partition when a
                      row needs it.
                    properties:
                      column:
                        description: >-
                          A date or time column that is never null. In a table with a unique key, it must
                          be in the key.
                        maxLength: 256
                        minLength: 1
                        type: string
                        x-kubernetes-validations:
                        - message: must not hold control characters
                          rule: self.matches(r'^([^\x00-\x1f\x7f]*)$')
                      period:
                        description: "The time that one partition covers: Day, Month or Year."
                        enum:
                        - Day
                        - Month
                        - Year
                        type: string
                    required:
                    - column
                    - period
                    type: object
                  properties:
                    additionalProperties:
                      maxLength: 256
                      minLength: 1
                      type: string
                      x-kubernetes-validations:
                      - message: must not hold control characters
                        rule: self.matches(r'^([^\x00-\x1f\x7f]*)$')
                    description: "The properties of a created table, such as {replication_num: \"3\"}. If that one is unset, it is 3, or the number of backends if there are fewer."
                    maxProperties: 32
                    type: object
                  template:
                    description: >-
                      Your own CREATE TABLE, in which ${table} is the table's name, ${columns} the
                      source's columns with their types, and ${key} the names of its key columns.
                    maxLength: 16384
                    minLength: 1
                    type: string
                type: object
                x-kubernetes-validations:
                - message: "key, partitionBy, properties and template need createTable: IfMissing"
                  rule: >-
                    (has(self.createTable) && self.createTable == 'IfMissing') || !(has(self.key)
                    || has(self.partitionBy) || has(self.properties) || has(self.template))
                - message: >-
                    a template has its own partitions and properties, so it takes no partitionBy or
                    properties
                  rule: "!has(self.template) || !(has(self.partitionBy) || has(self.properties))"
              select:
                description: "Conditions that a message or row must all meet to be loaded, such as {path: $$.table, in: [orders]}. The loader tests them first, so what they leave out is never a bad row. If unset, everything is loaded."
                items:
                  description: "One condition. It compares text: a string without its quotes, and a number or boolean as the message writes it. A value that is missing or null fails `in` and `matches`, and passes `notIn`."
                  properties:
                    header:
                      description: Tests the last Kafka header of this name.
                      maxLength: 256
                      minLength: 1
                      type: string
                      x-kubernetes-validations:
                      - message: must not hold control characters
                        rule: self.matches(r'^([^\x00-\x1f\x7f]*)$')
                    in:
                      description: >-
                        The value must be one of these. Write a boolean or a fraction in quotes, as in
                        "true".
                      items:
                        maxLength: 512
                        x-kubernetes-int-or-string: true
                      maxItems: 1024
                      minItems: 1
                      type: array
                    key:
                      description: True tests the message's key.
                      type: boolean
                    matches:
                      description: A regular expression that the whole value must match, such as `orders_\d+`.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    notIn:
                      description: The value must be none of these.
                      items:
                        maxLength: 512
                        x-kubernetes-int-or-string: true
                      maxItems: 1024
                      minItems: 1
                      type: array
                    path:
                      description: >-
                        Tests the value at this path. `$` is the row, and `$$` the whole message, as in
                        `$$.table` for Canal and `$$.source.table` for Debezium. For Csv, `$.name` or
                        `$[0]` is a field.
                      maxLength: 512
                      type: string
                      x-kubernetes-validations:
                      - message: must start with $, as in $.cart.items[0].sku
                        rule: self.startsWith('$')
                  type: object
                  x-kubernetes-validations:
                  - message: "needs exactly one of path, header and key: true"
                    rule: "(has(self.path) ? 1 : 0) + (has(self.header) ? 1 : 0) + (has(self.key) && self.key ? 1 : 0) == 1"
                maxItems: 16
                type: array
              source:
                description: The topics to read.
                properties:
                  allowDuplicateRows:
                    description: >-
                      Lets a new job start although another job has loaded the same messages into the
                      same table. Without it, such a job waits as DuplicateJob.
                    type: boolean
                  brokers:
                    description: "Bootstrap brokers, each as host:port. A started job cannot move to another cluster, whose offsets name other messages: that takes a new job."
                    items:
                      description: A broker's host:port.
                      maxLength: 260
                      type: string
                      x-kubernetes-validations:
                      - message: must be one host:port, such as kafka:9092
                        rule: self.matches(r'^((\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+):[0-9]{1,5})$')
                    maxItems: 32
                    minItems: 1
                    type: array
                  clientIdSuffix:
                    description: >-
                      Text to add to the client.id of every Kafka client, after a comma. WarpStream
                      reads settings there, such as warpstream_az=us-east-1a.
                    maxLength: 256
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: may hold only printable ASCII, with no spaces
                      rule: self.matches(r'^([!-~]*)$')
                  endAt:
                    description: "Makes the job a backfill, which loads what lies before this and finishes as Completed: an RFC 3339 time, or Latest for the topic's end at the job's first start. Cannot change once the job has started."
                    maxLength: 40
                    type: string
                    x-kubernetes-validations:
                    - message: must be Latest, or an RFC 3339 time such as 2026-01-31T08:00:00Z
                      rule: >-
                        self.matches(r'^(Latest|[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])T([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9]))$')
                  endOffsets:
                    additionalProperties:
                      format: int64
                      type: integer
                    description: "Makes the job a backfill: the first offset not to load, by partition number. Wins over endAt. With no endAt, the other partitions load nothing. Cannot change once the job has started."
                    maxProperties: 4096
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be a partition's number, or with several topics topic/number
                      rule: self.all(p, p.matches('^([^/]+/)?(0|[1-9][0-9]{0,8})$'))
                    - message: offsets must not be negative; use endAt for Latest
                      rule: self.all(p, self[p] >= 0)
                  groupId:
                    description: >-
                      The consumer group that holds the job's progress. If unset, it is the target's
                      groupPrefix, the job's namespace and its name, joined by dots. To rename a job,
                      delete it and give the new one the old one's status.groupId. Once the job has
                      started, it can be set only to the group in use.
                    maxLength: 249
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: must not hold control characters
                      rule: self.matches(r'^([^\x00-\x1f\x7f]*)$')
                  maxMarkerBytes:
                    description: "The most that the brokers store as the metadata of a committed offset, which is where the job keeps its markers: their offset.metadata.max.bytes. If unset, 4096, which is Kafka's default."
                    format: int32
                    maximum: 4096
                    minimum: 1024
                    type: integer
                  properties:
                    additionalProperties:
                      maxLength: 256
                      type: string
                    description: "librdkafka settings, such as {session.timeout.ms: \"10000\"}. Only those for timeouts, fetch sizes and sockets are allowed; the error for any other lists them."
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: "only these may be set: broker.address.family, check.crcs, client.dns.lookup, client.rack, connections.max.idle.ms, fetch.max.bytes, fetch.min.bytes, fetch.queue.backoff.ms, fetch.wait.max.ms, heartbeat.interval.ms, max.partition.fetch.bytes, max.poll.interval.ms, metadata.max.age.ms, queued.max.messages.kbytes, queued.min.messages, receive.message.max.bytes, reconnect.backoff.max.ms, reconnect.backoff.ms, session.timeout.ms, socket.connection.setup.timeout.ms, socket.keepalive.enable, socket.receive.buffer.bytes, socket.send.buffer.bytes, topic.metadata.refresh.interval.ms"
                      rule: >-
                        self.all(name, name in ["broker.address.family", "check.crcs",
                        "client.dns.lookup", "client.rack", "connections.max.idle.ms", "fetch.max.bytes",
                        "fetch.min.bytes", "fetch.queue.backoff.ms", "fetch.wait.max.ms", "heartbeat.interval.ms",
                        "max.partition.fetch.bytes", "max.poll.interval.ms", "metadata.max.age.ms",
                        "queued.max.messages.kbytes", "queued.min.messages", "receive.message.max.bytes",
                        "reconnect.backoff.max.ms", "reconnect.backoff.ms", "session.timeout.ms",
                        "socket.connection.setup.timeout.ms", "socket.keepalive.enable", "socket.receive.buffer.bytes",
                        "socket.send.buffer.bytes", "topic.metadata.refresh.interval.ms"])
                  reader:
                    description: >-
                      What fetches the messages. Auto, the default, is the loader's own reader, which
                      hands over to librdkafka's where it must. Librdkafka forces that one, which
                      takes more CPU and memory.
                    enum:
                    - Auto
                    - Librdkafka
                    type: string
                  sasl:
                    description: >-
                      Logs in by SASL. Without `tls`, PLAIN sends its password and OAUTHBEARER its
                      token in the clear. A changed Secret is picked up with no restart.
                    properties:
                      aws:
                        description: The region and the role, for AWS_MSK_IAM.
                        properties:
                          externalId:
                            description: The external id that the role's trust policy asks of the keys in secretRef.
                            maxLength: 1224
                            minLength: 2
                            type: string
                          region:
                            description: The cluster's region, such as eu-west-1.
                            maxLength: 32
                            type: string
                            x-kubernetes-validations:
                            - message: must be a region, such as eu-west-1
                              rule: self.matches(r'^([a-z]+(-[a-z]+)+-[0-9]+)$')
                          roleArn:
                            description: "The IAM role to assume: with the keys in secretRef, or else as podTemplate.serviceAccountName."
                            maxLength: 2048
                            type: string
                            x-kubernetes-validations:
                            - message: must be a role's ARN, such as arn:aws:iam::123456789012:role/orders
                              rule: self.matches(r'^(arn:[a-z-]+:iam::[0-9]{12}:role/[!-~]+)$')
                          stsUrl:
                            description: >-
                              The Security Token Service in that region, such as
                              `https://sts.eu-west-1.amazonaws.com`, or a VPC endpoint for it. Required with roleArn.
                            maxLength: 512
                            type: string
                            x-kubernetes-validations:
                            - message: must be an https URL, with no login or query
                              rule: >-
                                self.matches(r'^(https://(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+)(:[0-9]{1,5})?(/[A-Za-z0-9._~:/%-]*)?)$')
                          tls:
                            description: For an stsUrl with a private CA.
                            properties:
                              caSecretRef:
                                description: >-
                                  A Secret in the job's namespace with the CA certificates to trust. If unset,
                                  the public authorities are trusted. The server's name is always checked.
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
                              certificateSecretRef:
                                description: "For mutual TLS: a Secret in the job's namespace with the keys tls.crt and tls.key, as cert-manager writes them, or user.crt and user.key, as Strimzi does."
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
                            type: object
                        required:
                        - region
                        type: object
                        x-kubernetes-validations:
                        - message: stsUrl, externalId and tls need roleArn
                          rule: >-
                            has(self.roleArn) || !(has(self.stsUrl) || has(self.externalId) ||
                            has(self.tls))
                      kerberos:
                        description: The principal and the realm, for GSSAPI.
                        properties:
                          brokerRealm:
                            description: The brokers' realm, if it is another one, which trusts the principal's.
                            properties:
                              kdcs:
                                description: The realm's KDCs, each as host:port.
                                items:
                                  maxLength: 260
                                  type: string
                                  x-kubernetes-validations:
                                  - message: must be one host:port, such as kdc.example.com:88
                                    rule: self.matches(r'^((\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+):[0-9]{1,5})$')
                                maxItems: 8
                                minItems: 1
                                type: array
                              name:
                                description: The realm's name.
                                maxLength: 255
                                minLength: 1
                                type: string
                                x-kubernetes-validations:
                                - message: may hold only letters, digits, '.', '_' and '-'
                                  rule: self.matches(r'^([A-Za-z0-9._-]*)$')
                            required:
                            - kdcs
                            - name
                            type: object
                          kdcs:
                            description: The KDCs of the principal's realm, each as host:port.
                            items:
                              maxLength: 260
                              type: string
                              x-kubernetes-validations:
                              - message: must be one host:port, such as kdc.example.com:88
                                rule: self.matches(r'^((\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+):[0-9]{1,5})$')
                            maxItems: 8
                            minItems: 1
                            type: array
                          principal:
                            description: >-
                              The principal to log in as, with its realm, such as orders@EXAMPLE.COM. The
                              keytab must have its keys.
                            maxLength: 512
                            type: string
                            x-kubernetes-validations:
                            - message: must be a principal with its realm, such as orders@EXAMPLE.COM
                              rule: self.matches(r'^([^@\\\x00-\x1f\x7f]+@[A-Za-z0-9._-]+)$')
                          serviceName:
                            description: >-
                              The brokers' sasl.kerberos.service.name. A broker's principal is this name, a
                              slash, and the host name by which the broker is reached. If unset, kafka.
                            maxLength: 128
                            minLength: 1
                            type: string
                            x-kubernetes-validations:
                            - message: may hold only letters, digits, '.', '_' and '-'
                              rule: self.matches(r'^([A-Za-z0-9._-]*)$')
                        required:
                        - kdcs
                        - principal
                        type: object
                      mechanism:
                        description: The mechanism, by Kafka's name for it. GSSAPI is Kerberos.
                        enum:
                        - PLAIN
                        - SCRAM-SHA-256
                        - SCRAM-SHA-512
                        - OAUTHBEARER
                        - GSSAPI
                        - AWS_MSK_IAM
                        type: string
                      oauth:
                        description: Where OAUTHBEARER gets its tokens, by the client credentials grant.
                        properties:
                          audience:
                            description: The audience to ask for, where the provider wants one.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          extensions:
                            additionalProperties:
                              maxLength: 256
                              type: string
                            description: >-
                              SASL extensions to send to the brokers with each token. Confluent Cloud wants
                              logicalCluster, and takes identityPoolId.
                            maxProperties: 16
                            type: object
                          scope:
                            description: The scopes to ask for, separated by spaces.
                            maxLength: 1024
                            minLength: 1
                            type: string
                          tls:
                            description: For a token endpoint with a private CA, or one that wants a client certificate.
                            properties:
                              caSecretRef:
                                description: >-
                                  A Secret in the job's namespace with the CA certificates to trust. If unset,
                                  the public authorities are trusted. The server's name is always checked.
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
                              certificateSecretRef:
                                description: "For mutual TLS: a Secret in the job's namespace with the keys tls.crt and tls.key, as cert-manager writes them, or user.crt and user.key, as Strimzi does."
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
                            type: object
                          tokenUrl:
                            description: >-
                              The token endpoint, such as
                              `https://keycloak/realms/kafka/protocol/openid-connect/token`.
                            maxLength: 512
                            type: string
                            x-kubernetes-validations:
                            - message: must be an https URL, with no login or query
                              rule: >-
                                self.matches(r'^(https://(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+)(:[0-9]{1,5})?(/[A-Za-z0-9._~:/%-]*)?)$')
                        required:
                        - tokenUrl
                        type: object
                      secretRef:
                        description: >-
                          A Secret in the job's namespace with the keys username and password, or the
                          Secret of a Strimzi KafkaUser. For OAUTHBEARER its keys are clientId and
                          clientSecret, for GSSAPI keytab, and for AWS_MSK_IAM accessKeyId, secretAccessKey and
                          optionally sessionToken. AWS_MSK_IAM without it logs in as
                          podTemplate.serviceAccountName.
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
                    required:
                    - mechanism
                    type: object
                    x-kubernetes-validations:
                    - message: mechanism OAUTHBEARER needs oauth, and no other mechanism takes it
                      rule: (self.mechanism == 'OAUTHBEARER') == has(self.oauth)
                    - message: mechanism GSSAPI needs kerberos, and no other mechanism takes it
                      rule: (self.mechanism == 'GSSAPI') == has(self.kerberos)
                    - message: mechanism AWS_MSK_IAM needs aws, and no other mechanism takes it
                      rule: (self.mechanism == 'AWS_MSK_IAM') == has(self.aws)
                    - fieldPath: .secretRef
                      message: is required
                      rule: has(self.secretRef) || has(self.aws)
                  startFrom:
                    default: Earliest
                    description: "Where to begin: Earliest, Latest, or an RFC 3339 time such as 2026-01-31T08:00:00Z. Used once, at the job's first start, and only for partitions that have no offset in the group. Partitions that are added later are read from their beginning."
                    maxLength: 40
                    type: string
                    x-kubernetes-validations:
                    - message: must be Earliest, Latest, or an RFC 3339 time such as 2026-01-31T08:00:00Z
                      rule: >-
                        self.matches(r'^(Earliest|Latest|[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])T([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9]))$')
                  startFromGroup:
                    description: "Begin where this consumer group stopped: another job's status.groupId, or the group of any other consumer. It must have no members. Used once, at the job's first start, in place of startFrom; startOffsets wins over it. That group is only read."
                    maxLength: 249
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: must not hold control characters
                      rule: self.matches(r'^([^\x00-\x1f\x7f]*)$')
                  startOffsets:
                    additionalProperties:
                      format: int64
                      type: integer
                    description: "The first offset to read, by partition number, such as {\"0\": 1200}, or with several topics {\"orders/0\": 1200}. Wins over startFrom, and like it is used once."
                    maxProperties: 4096
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be a partition's number, or with several topics topic/number
                      rule: self.all(p, p.matches('^([^/]+/)?(0|[1-9][0-9]{0,8})$'))
                    - message: offsets must not be negative; use startFrom for Earliest or Latest
                      rule: self.all(p, self[p] >= 0)
                  tls:
                    description: >-
                      Connects by TLS; {} is enough for brokers with public certificates. A changed
                      Secret is picked up with no restart.
                    properties:
                      caSecretRef:
                        description: >-
                          A Secret in the job's namespace with the CA certificates to trust. If unset,
                          the public authorities are trusted.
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
                      certificateSecretRef:
                        description: "For mutual TLS: a Secret in the job's namespace with the keys tls.crt and tls.key, as cert-manager writes them, or user.crt and user.key, as Strimzi does."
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
                      verifyHostname:
                        description: >-
                          If false, a broker's certificate need not be for its host name, and so anyone
                          with a certificate from that CA can pose as a broker. If unset, true.
                        type: boolean
                    type: object
                    x-kubernetes-validations:
                    - message: "verifyHostname: false needs caSecretRef, since anyone can get a public authority's certificate"
                      rule: "!has(self.verifyHostname) || self.verifyHostname || has(self.caSecretRef)"
                  topic:
                    description: >-
                      The topic's name. Cannot change once the job has started. Set one of topic,
                      topics and topicPattern.
                    maxLength: 249
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: may hold only letters, digits, '.', '_' and '-'
                      rule: self.matches(r'^([A-Za-z0-9._-]*)$')
                  topicPattern:
                    description: >-
                      A regular expression that a topic's whole name must match, such as
                      `mysql\.shop\..+`. A topic that appears later is read from its beginning, with no restart. It
                      never matches the job's dead-letter topic, or a name that begins with two
                      underscores.
                    maxLength: 1024
                    minLength: 1
                    type: string
                  topics:
                    description: Several topics. One that is added later is read from its beginning.
                    items:
                      description: A topic's name.
                      maxLength: 249
                      minLength: 1
                      type: string
                      x-kubernetes-validations:
                      - message: may hold only letters, digits, '.', '_' and '-'
                        rule: self.matches(r'^([A-Za-z0-9._-]*)$')
                    maxItems: 500
                    minItems: 1
                    type: array
                    x-kubernetes-list-type: set
                required:
                - brokers
                type: object
                x-kubernetes-validations:
                - fieldPath: .topic
                  message: is required, unless topics or topicPattern is set
                  rule: has(self.topic) || has(self.topics) || has(self.topicPattern)
                - message: set only one of topic, topics and topicPattern
                  rule: "(has(self.topic) ? 1 : 0) + (has(self.topics) ? 1 : 0) + (has(self.topicPattern) ? 1 : 0) <= 1"
              suspend:
                default: false
                description: >-
                  Stops the loader pods, after they have finished their open batches, and keeps
                  the job's progress. Kafka forgets the offsets of a group that stays empty for the
                  brokers' offsets.retention.minutes, 7 days by default; the job then stalls and
                  does not guess.
                type: boolean
              target:
                description: The database to load, and the table unless `routing` chooses it.
                properties:
                  database:
                    description: The table's database. Cannot change once the job has started.
                    maxLength: 256
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: must not hold control characters
                      rule: self.matches(r'^([^\x00-\x1f\x7f]*)$')
                  name:
                    description: >-
                      The LoadTarget's name. It must admit this job's namespace. Cannot change once
                      the job has started.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: "must be a Kubernetes name: lower-case letters, digits, '-' and '.'"
                      rule: >-
                        self.matches(r'^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)$')
                  secretRef:
                    description: >-
                      A Secret in the job's namespace with the keys username and password, for a user
                      who may load the table. A changed password is picked up with no restart.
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
                  table:
                    description: >-
                      The table, which must exist unless schema.createTable is set. Cannot change
                      once the job has started. Leave it out with `routing`.
                    maxLength: 256
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: must not hold control characters
                      rule: self.matches(r'^([^\x00-\x1f\x7f]*)$')
                required:
                - database
                - name
                - secretRef
                type: object
              tombstones:
                default: Ignore
                description: >-
                  What a message with a null value does. Ignore passes over it. Delete removes
                  the row that the message's key names from a unique-key table. Fail makes it a bad
                  row. With format.envelope DebeziumFlattened, Ignore deletes too, unless `deletes`
                  keeps rows.
                enum:
                - Ignore
                - Delete
                - Fail
                type: string
              where:
                description: >-
                  A SQL condition on the table's columns, after mapping, such as `qty > 0`. The
                  warehouse leaves out the rows that fail it, and they are not bad rows.
                maxLength: 8192
                minLength: 1
                type: string
            required:
            - source
            - target
            type: object
            x-kubernetes-validations:
            - message: "otherColumns: ByName, schema.createTable and schema.onNewField: AddColumn need format.type Json, Avro or Protobuf, whose fields have names"
              rule: "!(self.format.type == 'Csv') || !((has(self.otherColumns) && self.otherColumns == 'ByName') || (has(self.schema) && ((has(self.schema.createTable) && self.schema.createTable == 'IfMissing') || (has(self.schema.onNewField) && self.schema.onNewField == 'AddColumn'))))"
            - message: "schema.createTable and schema.onNewField: AddColumn match columns by name; with fields listed in columns, set otherColumns: ByName"
              rule: "!(has(self.schema) && ((has(self.schema.createTable) && self.schema.createTable == 'IfMissing') || (has(self.schema.onNewField) && self.schema.onNewField == 'AddColumn'))) || !(!(!(has(self.columns) && self.columns.exists(c, !has(c.expression)))) && !(has(self.otherColumns) && self.otherColumns == 'ByName'))"
            - message: "deletes: Ignore and Mark need format.envelope, and cannot go with tombstones: Delete"
              rule: "!(has(self.deletes) && self.deletes != 'Apply') || !(!has(self.format.envelope) || self.tombstones == 'Delete')"
            - message: metadataColumns.sourceTable needs format.envelope
              rule: "!(has(self.metadataColumns) && has(self.metadataColumns.sourceTable)) || !(!has(self.format.envelope))"
            - message: "columns: Csv fields go by position, and take no path"
              rule: "!(self.format.type == 'Csv') || !((has(self.columns) && self.columns.exists(c, has(c.path))))"
            - message: "schema.onNewField: Halt needs format.type Json, Avro or Protobuf, whose fields have names"
              rule: "!(self.format.type == 'Csv') || !(has(self.schema) && has(self.schema.onNewField) && self.schema.onNewField == 'Halt')"
            - message: "tombstones: Delete needs format.type Json, Avro or Protobuf"
              rule: "!(self.format.type == 'Csv') || !(self.tombstones == 'Delete')"
            - message: "tombstones: Delete cannot go with where or precedingFilter, which would drop the deletes"
              rule: "!(self.tombstones == 'Delete') || !(has(self.where) || has(self.precedingFilter))"
            - message: "load.mergeType cannot go with format.envelope or tombstones: Delete, which mark deletes themselves"
              rule: "!(self.tombstones == 'Delete' || has(self.format.envelope)) || !((has(self.load) && has(self.load.mergeType) && self.load.mergeType == 'Merge') || (has(self.load) && has(self.load.mergeType) && self.load.mergeType == 'Delete'))"
            - message: >-
                with format.envelope, load.partialUpdate must be Flexible and
                format.onMissingField unset, so that only what an event leaves out is kept
              rule: "!(has(self.format.envelope)) || !((has(self.load) && has(self.load.partialUpdate) && self.load.partialUpdate == 'Fixed') || ((has(self.load) && has(self.load.partialUpdate)) && (has(self.format.onMissingField) && self.format.onMissingField != 'UseDefault')))"
            - message: format.onMissingField needs the fields listed in columns
              rule: "!((has(self.format.onMissingField) && self.format.onMissingField != 'UseDefault')) || !(!(has(self.columns) && self.columns.exists(c, !has(c.expression))))"
            - message: load.sendAs is for format.type Json, Avro and Protobuf
              rule: "!(self.format.type == 'Csv') || !((has(self.load) && has(self.load.sendAs)))"
            - message: "load.sendAs: Csv cannot leave out a field for the column's default; list columns, and set format.onMissingField to UseNull or Fail"
              rule: "!((has(self.load) && has(self.load.sendAs) && self.load.sendAs == 'Csv')) || !(!(has(self.format.onMissingField) && self.format.onMissingField != 'UseDefault'))"
            - message: "load.partialUpdate: Fixed needs the keys and the columns to update listed in columns"
              rule: "!((has(self.load) && has(self.load.partialUpdate) && self.load.partialUpdate == 'Fixed')) || !(!(has(self.columns) && self.columns.exists(c, !has(c.expression))))"
            - message: "load.partialUpdate: Flexible cannot go with Csv, expressions, filters, mergeType or sequenceColumn"
              rule: "!((has(self.load) && has(self.load.partialUpdate) && self.load.partialUpdate == 'Flexible')) || !(self.format.type == 'Csv' || has(self.where) || has(self.precedingFilter) || (has(self.load) && has(self.load.mergeType) && self.load.mergeType == 'Merge') || (has(self.load) && has(self.load.mergeType) && self.load.mergeType == 'Delete') || (has(self.load) && has(self.load.sendAs) && self.load.sendAs == 'Csv') || (has(self.load) && has(self.load.sequenceColumn)) || (has(self.columns) && self.columns.exists(c, has(c.expression))))"
          status:
            default:
              observedGeneration: -1
            description: What the operator last saw of the job.
            properties:
              activity:
                description: "The job's recent batches: what closed them, and where their time went."
                properties:
                  batches:
                    description: "The batches that these figures cover: about the last minute's, and at least the last three."
                    format: uint32
                    minimum: 0
                    type: integer
                  bytes:
                    description: The bytes of those messages' values.
                    format: uint64
                    minimum: 0
                    type: integer
                  closedBy:
                    additionalProperties:
                      format: uint32
                      minimum: 0
                      type: integer
                    description: "How many committed batches each limit closed: interval, rows, bytes, flush, or probe for one kept short to measure lanes."
                    type: object
                  failures:
                    additionalProperties:
                      format: uint32
                      minimum: 0
                      type: integer
                    description: How many batches failed, by reason.
                    type: object
                  messages:
                    description: The messages in those that were committed.
                    format: uint64
                    minimum: 0
                    type: integer
                  millisecondsPerBatch:
                    description: Where a batch's time went, on average.
                    properties:
                      commit:
                        description: Committing or aborting the transaction.
                        format: uint64
                        minimum: 0
                        type: integer
                      encode:
                        description: Turning messages into rows.
                        format: uint64
                        minimum: 0
                        type: integer
                      kafka:
                        description: Waiting for Kafka's messages and offset commits.
                        format: uint64
                        minimum: 0
                        type: integer
                      slot:
                        description: Due, and waiting for a slot.
                        format: uint64
                        minimum: 0
                        type: integer
                      warehouse:
                        description: Waiting for the backend to take the rows and answer.
                        format: uint64
                        minimum: 0
                        type: integer
                    required:
                    - commit
                    - encode
                    - kafka
                    - slot
                    - warehouse
                    type: object
                  rows:
                    description: The rows that the warehouse loaded from those messages.
                    format: uint64
                    minimum: 0
                    type: integer
                required:
                - batches
                - bytes
                - messages
                - millisecondsPerBatch
                type: object
              backfill:
                description: How far a job with an end has got.
                properties:
                  completedAt:
                    description: When the job was seen to have reached its end. It never loads again.
                    format: date-time
                    type: string
                  done:
                    description: Those that it has passed.
                    format: int64
                    type: integer
                  percent:
                    description: "`done` as a share of `total`, rounded down."
                    format: int32
                    type: integer
                  secondsLeft:
                    description: >-
                      The time left at the pace of the last five minutes; absent while the job does
                      not move.
                    format: int64
                    type: integer
                  total:
                    description: The offsets between the job's start and its end.
                    format: int64
                    type: integer
                required:
                - done
                - percent
                - total
                type: object
              concurrency:
                description: The loader pods, and the four terms whose least sets their number.
                properties:
                  aliveBackends:
                    description: >-
                      The target's alive backends. Pods follow a fall only after the target's
                      scaleDownDelay.
                    format: int32
                    type: integer
                  cap:
                    description: The target's maxConcurrencyPerJob.
                    format: int32
                    type: integer
                  current:
                    description: The pods that there are.
                    format: int32
                    type: integer
                  desired:
                    description: The job's desiredConcurrency.
                    format: int32
                    type: integer
                  limitedBy:
                    description: "What sets `target`: Partitions, Desired, AliveBackends, Cap, or Lag under autoscale."
                    type: string
                  partitions:
                    description: The partitions of all the job's topics.
                    format: int32
                    type: integer
                  stale:
                    description: The terms whose lookup fails now, so that their last known value stands.
                    items:
                      type: string
                    type: array
                  target:
                    description: The pods that there should be.
                    format: int32
                    type: integer
                required:
                - current
                - target
                type: object
              conditions:
                description: "Ready: the spec is applied, and Kafka and the table are usable. Reconciling: on the way there, or retrying. Stalled: someone must change something. Lagging: behind by more than maxLag. Degraded: a partition is halted, or a table has stopped. RetentionAtRisk: Kafka will soon delete messages that are not loaded. DataAtRisk: there is a warning or an unknown field that the spec does not accept. The last four leave Ready true."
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
              diagnosis:
                description: Why the job is, or is not, keeping up.
                properties:
                  message:
                    description: The evidence, and then the edit that would help, if there is one.
                    type: string
                  verdict:
                    description: The cause in a word, such as Healthy. More may come.
                    type: string
                required:
                - message
                - verdict
                type: object
              groupId:
                description: The consumer group that holds the job's progress.
                type: string
              halted:
                description: "The partitions that wait for a decision while the others go on: the first 32."
                items:
                  description: A partition that does not load.
                  properties:
                    message:
                      description: The offsets concerned, and the edit that lets the partition go on.
                      type: string
                    partition:
                      description: The partition's number.
                      format: int32
                      type: integer
                    reason:
                      description: >-
                        BadRow, TooManyBadRows, UnknownField, OtherSourceTable, UnreadableRecordBatch,
                        MessagesLost, RangeInDoubt, OffsetBeyondEnd, OffsetReset, SchemaChangeNeeded,
                        DeleteHasNoValues, TooManyTables or TooManyTablesBehind. More may come.
                      type: string
                    topic:
                      description: The topic, if the job has several.
                      type: string
                  required:
                  - message
                  - partition
                  - reason
                  type: object
                type: array
              lag:
                description: How far the table is behind the topic.
                properties:
                  messages:
                    description: The offsets that Kafka still holds and that are not loaded yet.
                    format: int64
                    type: integer
                  seconds:
                    description: The age of the oldest of them.
                    format: int64
                    type: integer
                  stale:
                    description: True while Kafka cannot be asked, so that these are the last known figures.
                    type: boolean
                required:
                - messages
                - seconds
                type: object
              lastBadRow:
                description: When errors.onBadRow was last seen to have skipped or dead-lettered a message.
                format: date-time
                type: string
              leftOut:
                description: The offsets that the job has passed without loading them, since its first start.
                properties:
                  deadLettered:
                    description: Messages that went to the dead-letter topic.
                    format: int64
                    type: integer
                  lost:
                    description: Offsets that Kafka deleted before they were loaded.
                    format: int64
                    type: integer
                  skipped:
                    description: "Messages passed over by errors.skip, or by errors.onBadRow: Skip."
                    format: int64
                    type: integer
                required:
                - deadLettered
                - lost
                - skipped
                type: object
              loaded:
                description: The rows that the job has loaded.
                properties:
                  rows:
                    description: >-
                      The rows in the batches that loaders have reported, deletes included. It misses
                      some around a crash, or while the operator is away; `routineload audit` gives
                      exact figures.
                    format: int64
                    type: integer
                  since:
                    description: When the count began.
                    format: date-time
                    type: string
                required:
                - rows
                - since
                type: object
              observedGeneration:
                default: -1
                description: >-
                  The generation of the spec that this status describes; -1 until the operator
                  has seen the job.
                format: int64
                type: integer
              operatorLease:
                description: >-
                  The Lease of the operator that wrote this status, as namespace/name. It shows
                  whether one still runs.
                type: string
              phase:
                description: >-
                  Pending, Running, Suspended, Stalled, or for a backfill Completed. More may
                  come.
                type: string
              positions:
                description: "Where the job is in each partition, and where each table of a mixed topic is that has fallen behind the others: the 100 that are furthest behind."
                items:
                  description: The job's progress in one partition.
                  properties:
                    endOffset:
                      description: The offset after the last message that can be read.
                      format: int64
                      type: integer
                    heldBack:
                      description: >-
                        The offsets beyond endOffset that a producer's open transaction has held back
                        for longer than maxLag.
                      format: int64
                      type: integer
                    lag:
                      description: The offsets that Kafka still holds and that are not loaded yet.
                      format: int64
                      type: integer
                    lagSeconds:
                      description: >-
                        The age of the oldest of them. Absent for a mixed topic's tables, unless they
                        are furthest behind.
                      format: int64
                      type: integer
                    lastCommit:
                      description: When the operator last saw `offset` advance. It looks every 5 seconds.
                      format: date-time
                      type: string
                    leftOut:
                      description: The partition's share of status.leftOut, if it has any.
                      properties:
                        deadLettered:
                          description: Messages that went to the dead-letter topic.
                          format: int64
                          type: integer
                        lost:
                          description: Offsets that Kafka deleted before they were loaded.
                          format: int64
                          type: integer
                        skipped:
                          description: "Messages passed over by errors.skip, or by errors.onBadRow: Skip."
                          format: int64
                          type: integer
                      required:
                      - deadLettered
                      - lost
                      - skipped
                      type: object
                    offset:
                      description: The next offset to load.
                      format: int64
                      type: integer
                    partition:
                      description: The partition's number.
                      format: int32
                      type: integer
                    table:
                      description: >-
                        The table, if the job has several. In a mixed topic, the entry without one
                        stands for all other tables.
                      type: string
                    topic:
                      description: The topic, if the job has several.
                      type: string
                  required:
                  - endOffset
                  - lag
                  - offset
                  - partition
                  type: object
                type: array
              readerFallback:
                description: >-
                  Why the loaders fetch with librdkafka's reader, which takes more CPU and
                  memory. It is absent while they use their own.
                type: string
              readingSince:
                description: >-
                  When the job started at the topic's beginning, or was last replayed. Messages
                  that were already old then do not put its deletes at risk.
                format: date-time
                type: string
              rejects:
                description: The latest messages that could not be loaded.
                items:
                  description: A message that could not be loaded.
                  properties:
                    offset:
                      description: The message's offset.
                      format: int64
                      type: integer
                    partition:
                      description: The message's partition.
                      format: int32
                      type: integer
                    reason:
                      description: What was wrong with it.
                      type: string
                    topic:
                      description: The topic, if the job has several.
                      type: string
                  required:
                  - offset
                  - partition
                  - reason
                  type: object
                type: array
              selector:
                description: The label selector of the loader pods.
                type: string
              slots:
                description: The job's share of the target's slots.
                properties:
                  inUse:
                    description: The loads that the job has open.
                    format: uint32
                    minimum: 0
                    type: integer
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
                  waiting:
                    default: 0
                    description: The further slots that it waits for because the pool has none.
                    format: uint32
                    minimum: 0
                    type: integer
                required:
                - inUse
                - limit
                type: object
              start:
                description: >-
                  The record that the job has started. From then on, offsets that go missing
                  stall the job and are never taken for a first start.
                properties:
                  partitions:
                    description: The partitions of the job's topics at the start.
                    format: int32
                    type: integer
                  replays:
                    description: The tokens of the latest replays that were carried out, oldest first.
                    items:
                      type: string
                    type: array
                  topicId:
                    description: >-
                      Kafka's id of the topic that the job's offsets belong to. Brokers before 2.8
                      have none.
                    type: string
                required:
                - partitions
                type: object
              summary:
                description: >-
                  The phase, or what holds the job up and why, such as Halted:BadRow,
                  Stalled:LoginRefused or Retrying:KafkaUnreachable. It is for people; scripts should read the
                  conditions.
                type: string
              table:
                description: The table as it was last seen, to notice when it is dropped and created again.
                properties:
                  id:
                    description: "What tells it from another table of its name: when it was created. Absent if the job's login cannot read that."
                    type: string
                  missing:
                    description: True while the warehouse has no such table.
                    type: boolean
                type: object
              tables:
                description: "For a job with several topics: how its tables are doing."
                properties:
                  attention:
                    description: "The topics and tables that do not load, and then those that lag: the first 32."
                    items:
                      description: A topic that does not load into its table, or is behind.
                      properties:
                        message:
                          description: The cause, and what to do.
                          type: string
                        partition:
                          description: The partition that is halted, or one of them.
                          format: int32
                          type: integer
                        reason:
                          description: >-
                            The cause in a word, such as BadRow, TableNotFound or MaxLagExceeded. More may
                            come.
                          type: string
                        table:
                          description: >-
                            The table. Absent if no route matches the topic, or if the cause concerns all
                            tables of a topic.
                          type: string
                        topic:
                          description: The topic.
                          type: string
                      required:
                      - message
                      - reason
                      - topic
                      type: object
                    type: array
                  ignoredTopics:
                    description: The topics that it reads by its source, and leaves out by its routing.
                    format: int32
                    type: integer
                  lagging:
                    description: Those that load, and are behind by more than maxLag.
                    format: int32
                    type: integer
                  loading:
                    description: Those that load, and are within maxLag.
                    format: int32
                    type: integer
                  stopped:
                    description: >-
                      Those with a topic or a partition that does not load. A halt of a whole
                      partition that mixes tables counts for all of them.
                    format: int32
                    type: integer
                  topics:
                    description: The topics that the job loads.
                    format: int32
                    type: integer
                  total:
                    description: "The tables that the job's topics are routed to. If it routes by message: those that have had rows, or need attention."
                    format: int32
                    type: integer
                required:
                - ignoredTopics
                - lagging
                - loading
                - stopped
                - topics
                - total
                type: object
              unknownFields:
                description: "The fields of the messages that no column takes: the first 32. An entry goes once its column exists."
                items:
                  description: A field of the messages that no column takes.
                  properties:
                    accepted:
                      description: "True if spec.acceptWarnings has UnknownField, or UnknownField: and this name."
                      type: boolean
                    firstSeen:
                      description: When a loader read that message.
                      format: date-time
                      type: string
                    mapping:
                      description: >-
                        A digest of the spec's fields that say where a message's rows are, and whether
                        their columns are listed. The entry goes when one of them is edited.
                      type: string
                    name:
                      description: The field's name.
                      type: string
                    offset:
                      description: That message's offset.
                      format: int64
                      type: integer
                    partition:
                      description: The partition of the first message that was seen with it.
                      format: int32
                      type: integer
                    table:
                      description: The table that has no column for it.
                      type: string
                    topic:
                      description: The topic, if the job has several.
                      type: string
                  required:
                  - firstSeen
                  - name
                  - offset
                  - partition
                  - table
                  type: object
                type: array
              warnings:
                description: >-
                  What does not stop the job, but may leave its table wrong or incomplete. Each
                  entry stays until its cause is gone.
                items:
                  description: Something that may leave the table wrong or incomplete.
                  properties:
                    accepted:
                      description: True if spec.acceptWarnings names it.
                      type: boolean
                    id:
                      description: Names this occurrence, for spec.acceptWarnings.
                      type: string
                    mapping:
                      description: >-
                        For a loader's warning, a digest of the spec's fields that turn messages into
                        rows. The warning goes when one of them is edited.
                      type: string
                    message:
                      description: The cause, and what to do.
                      type: string
                    reason:
                      description: >-
                        TableRecreated, DeletesAtRisk, DeletesMayBeLost, OverlappingJob,
                        RowsMayBeDoubled, OlderRowsLackValues, ChangesUnordered, SchemaUnknown or SeveralSourceTables.
                        More may come.
                      type: string
                    since:
                      description: When it was first seen.
                      format: date-time
                      type: string
                  required:
                  - id
                  - message
                  - reason
                  - since
                  type: object
                type: array
            type: object
        required:
        - spec
        title: RoutineLoadJob
        type: object
        x-kubernetes-validations:
        - message: "a job's name must fit in a label of its pods: at most 63 characters"
          rule: size(self.metadata.name) <= 63
        - message: "if the new source.brokers hold a mirror of the topic, errors.onTopicRecreated: Restart would load all of it again; set it to Halt in the edit that replaces every broker"
          rule: "!has(oldSelf.status) || !has(oldSelf.status.start) || !has(self.spec.errors) || !has(self.spec.errors.onTopicRecreated) || self.spec.errors.onTopicRecreated != 'Restart' || self.spec.source.brokers.exists(b, b in oldSelf.spec.source.brokers)"
        - fieldPath: .spec.target.table
          message: is required, unless spec.routing is set
          rule: has(self.spec.target.table) || has(self.spec.routing)
        - message: set spec.target.table or spec.routing, not both
          rule: "!has(self.spec.target.table) || !has(self.spec.routing)"
        - fieldPath: .spec.source.topic
          message: >-
            the topic cannot change once the job has started, since its progress depends on
            it; create another job
          rule: "!has(oldSelf.status) || !has(oldSelf.status.start) || (has(self.spec.source.topic) ? has(oldSelf.spec.source.topic) && self.spec.source.topic == oldSelf.spec.source.topic : !has(oldSelf.spec.source.topic))"
        - fieldPath: .spec.source.endAt
          message: >-
            the end cannot change once the job has started, since its progress depends on
            it; create another job
          rule: "!has(oldSelf.status) || !has(oldSelf.status.start) || (has(self.spec.source.endAt) ? has(oldSelf.spec.source.endAt) && self.spec.source.endAt == oldSelf.spec.source.endAt : !has(oldSelf.spec.source.endAt))"
        - fieldPath: .spec.source.endOffsets
          message: >-
            the end cannot change once the job has started, since its progress depends on
            it; create another job
          rule: "!has(oldSelf.status) || !has(oldSelf.status.start) || (has(self.spec.source.endOffsets) ? has(oldSelf.spec.source.endOffsets) && self.spec.source.endOffsets == oldSelf.spec.source.endOffsets : !has(oldSelf.spec.source.endOffsets))"
        - fieldPath: .spec.target.name
          message: >-
            the target cannot change once the job has started, since its progress depends
            on it; create another job
          rule: "!has(oldSelf.status) || !has(oldSelf.status.start) || (has(self.spec.target.name) ? has(oldSelf.spec.target.name) && self.spec.target.name == oldSelf.spec.target.name : !has(oldSelf.spec.target.name))"
        - fieldPath: .spec.target.database
          message: >-
            the database cannot change once the job has started, since its progress depends
            on it; create another job
          rule: "!has(oldSelf.status) || !has(oldSelf.status.start) || (has(self.spec.target.database) ? has(oldSelf.spec.target.database) && self.spec.target.database == oldSelf.spec.target.database : !has(oldSelf.spec.target.database))"
        - fieldPath: .spec.target.table
          message: >-
            the table cannot change once the job has started, since its progress depends on
            it; create another job
          rule: "!has(oldSelf.status) || !has(oldSelf.status.start) || (has(self.spec.target.table) ? has(oldSelf.spec.target.table) && self.spec.target.table == oldSelf.spec.target.table : !has(oldSelf.spec.target.table))"
        - fieldPath: .spec.source.groupId
          message: >-
            the consumer group cannot change once the job has started, since its progress
            depends on it; create another job
          rule: "!has(oldSelf.status) || !has(oldSelf.status.start) || ((has(self.spec.source.groupId) ? has(oldSelf.spec.source.groupId) && self.spec.source.groupId == oldSelf.spec.source.groupId : !has(oldSelf.spec.source.groupId)) || (has(self.spec.source.groupId) && has(oldSelf.status.groupId) && self.spec.source.groupId == oldSelf.status.groupId))"
        - fieldPath: .spec.routing.by
          message: >-
            the choice between routing by topic and by message cannot change once the job
            has started, since its progress depends on it; create another job
          rule: "!has(oldSelf.status) || !has(oldSelf.status.start) || (!has(self.spec.routing) || !has(oldSelf.spec.routing) || (!has(self.spec.routing.by) || self.spec.routing.by == 'Topic') == (!has(oldSelf.spec.routing.by) || oldSelf.spec.routing.by == 'Topic'))"
    selectableFields:
    - jsonPath: .spec.target.name
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.desiredConcurrency
        statusReplicasPath: .status.concurrency.current
      status: {}
