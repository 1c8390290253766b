# HTTP replicas of the stream in driftline.yaml, whose ConfigMap must set DRIFTLINE_PUBLISH_MODEL. Set the image, then:
#   kubectl create secret generic driftline-score --from-literal=token="$(openssl rand -hex 32)"
#   kubectl apply -f deploy/kubernetes/score.yaml
apiVersion: v1
kind: Service
metadata:
  name: driftline-score
  labels:
    app.kubernetes.io/name: driftline-score
spec:
  selector:
    app.kubernetes.io/name: driftline-score
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: driftline-score
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0} # in a Kafka outage a new pod gets no model, so the old ones must stay
  selector:
    matchLabels:
      app.kubernetes.io/name: driftline-score
  template:
    metadata:
      labels:
        app.kubernetes.io/name: driftline-score
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # or a Service named driftline-* would set DRIFTLINE_* variables
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: driftline-score
      containers:
        - name: score
          image: driftline:0.1.0
          args: [score]
          envFrom:
            - configMapRef: {name: driftline}
            - secretRef: {name: driftline, optional: true}
          env:
            - name: DRIFTLINE_TOKEN
              valueFrom: {secretKeyRef: {name: driftline-score, key: token}}
            - {name: XDG_CACHE_HOME, value: /var/lib/driftline}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]} # until the Service has stopped sending requests here
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 1Gi}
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
        - name: state # with --entity, a replica has a copy of the waiting rows
          emptyDir: {sizeLimit: 50Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: driftline-score
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: driftline-score
