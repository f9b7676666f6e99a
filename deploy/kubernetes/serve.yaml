# Servers keep nothing of their own: each loads the live releases from the store and follows the orders in Kafka.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: serve
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/component: serve}
  template:
    metadata:
      labels: {app.kubernetes.io/component: serve}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8700"}
    spec:
      enableServiceLinks: false  # they would add COBUY_* variables, which cobuy reads as settings
      automountServiceAccountToken: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: serve}
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: cobuy
          image: cobuy
          args: [run, --roles, serve]
          envFrom:
            - configMapRef: {name: cobuy}
            - secretRef: {name: cobuy}
          ports:
            - {name: http, containerPort: 8700}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: "/readyz?only=lookups", port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            preStop:
              sleep: {seconds: 5}  # until the Service has stopped sending lookups here
          resources:
            requests: {cpu: 1, memory: 6Gi}
            limits: {memory: 6Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: scratch, mountPath: /var/cache/cobuy, subPath: cache}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: serve
spec:
  selector: {app.kubernetes.io/component: serve}
  ports:
    - {name: http, port: 8700, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: serve
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: serve}
