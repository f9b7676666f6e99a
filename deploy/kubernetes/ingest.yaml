# Workers share the order topic's partitions. A volume only saves time: a worker that loses it restores from Kafka.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ingest
spec:
  replicas: 2
  serviceName: ingest
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/component: ingest}
  template:
    metadata:
      labels: {app.kubernetes.io/component: ingest}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8700"}
    spec:
      enableServiceLinks: false  # they would add COBUY_* variables, which cobuy reads as settings
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: cobuy
          image: cobuy
          args: [run, --roles, ingest]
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
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests: {cpu: 1, memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: scratch, mountPath: /var/cache/cobuy, subPath: cache}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: ingest
spec:
  clusterIP: None
  selector: {app.kubernetes.io/component: ingest}
  ports:
    - {name: http, port: 8700, targetPort: http}
