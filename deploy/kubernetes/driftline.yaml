# Set the image and the ConfigMap, then: kubectl apply -f deploy/kubernetes/driftline.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: driftline
data:
  DRIFTLINE_BOOTSTRAP_SERVERS: kafka:9092
  DRIFTLINE_STREAM: driftline
  DRIFTLINE_JOIN_WINDOW: 24h
  DRIFTLINE_MAX_PENDING_BYTES: 256MiB # for each partition; one pod may come to hold them all
  DRIFTLINE_LOG_FORMAT: json
  # DRIFTLINE_PUBLISH_MODEL: 1m # for the replicas in score.yaml
---
apiVersion: v1
kind: Service
metadata:
  name: driftline
  labels:
    app.kubernetes.io/name: driftline
spec:
  clusterIP: None
  publishNotReadyAddresses: true # so that a pod is scraped while it restores
  selector:
    app.kubernetes.io/name: driftline
  ports:
    - {name: metrics, port: 8000, targetPort: metrics}
---
# The state is in Kafka, and each pod's volume caches the waiting rows. A pod that comes back under its old
# name takes its partitions without a rebalance, ends its predecessor's transaction, and finds its cache.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: driftline
spec:
  serviceName: driftline
  replicas: 2 # one stands by, unless the stream has several partitions: see docs/scaling.md
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: driftline
  template:
    metadata:
      labels:
        app.kubernetes.io/name: driftline
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      terminationGracePeriodSeconds: 60 # to commit, and to write a snapshot
      automountServiceAccountToken: false
      enableServiceLinks: false # or a Service named driftline-* would set DRIFTLINE_* variables
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: driftline
      containers:
        - name: driftline
          image: driftline:0.1.0
          args: [serve]
          envFrom:
            - configMapRef: {name: driftline}
            - secretRef: {name: driftline, optional: true} # such as DRIFTLINE_KAFKA_SASL_PASSWORD
          env:
            - name: DRIFTLINE_INSTANCE_ID
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - {name: DRIFTLINE_STATE_DIR, value: /var/lib/driftline/state}
          ports:
            - {name: metrics, containerPort: 8000}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: state, mountPath: /var/lib/driftline}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi} # `driftline check` works out what a stream needs
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: driftline
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: driftline
