{{- $name := include "routineload.name" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "routineload.labelsWith" (list . .Values.operator.labels) | nindent 4 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  # A standby is ready too, so an update never waits for the lease.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "routineload.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "routineload.labelsWith" (list . .Values.operator.podLabels) | nindent 8 }}
      {{- with .Values.operator.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values.operator $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "routineload.selector" . | nindent 14 }}
      containers:
        - name: operator
          image: {{ include "routineload.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - operator
            - --loader-image={{ include "routineload.image" . }}
            - --loader-pull-policy={{ .Values.image.pullPolicy }}
            - {{ printf "--loader-resources=%s" (toJson (.Values.loader.resources | default dict)) | quote }}
            {{- range .Values.loader.imagePullSecrets }}
            - {{ printf "--loader-pull-secret=%s" .name | quote }}
            {{- end }}
            - --slots-url=http://{{ $name }}.{{ .Release.Namespace }}.svc:8081
            - --status-interval={{ .Values.operator.statusInterval }}
            - --lease={{ $name }}
            - --pod-name=$(POD_NAME)
            - --rollout-jobs-at-once={{ .Values.rollout.jobsAtOnce }}
            - --rollout-timeout={{ .Values.rollout.timeout }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: RUST_LOG
              value: {{ .Values.operator.logLevel | quote }}
          ports:
            - name: http
              containerPort: 8080
            - name: slots
              containerPort: 8081
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            # A restart only adds to the work of an operator that is short of CPU.
            failureThreshold: 9
          resources:
            {{- toYaml .Values.operator.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
