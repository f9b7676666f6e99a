# These replace the jobs role, so a GPU is held only while training.
# To train on the CPU, remove the nvidia.com/gpu limit and set COBUY_DEVICE to cpu.
apiVersion: v1
kind: List
items:
  - apiVersion: batch/v1
    kind: CronJob
    metadata:
      name: train-bundles
    spec:
      schedule: "5 * * * *"
      concurrencyPolicy: Forbid
      jobTemplate:
        spec:
          backoffLimit: 1
          activeDeadlineSeconds: 7200
          template:
            metadata:
              labels: {app.kubernetes.io/component: train, cobuy/job: bundles}
            spec: &pod
              enableServiceLinks: false  # they would add COBUY_* variables, which cobuy reads as settings
              automountServiceAccountToken: false
              restartPolicy: Never
              tolerations:
                - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
              securityContext:
                runAsNonRoot: true
                fsGroup: 10001
                seccompProfile: {type: RuntimeDefault}
              containers:
                - name: cobuy
                  image: cobuy
                  args: [train, $(JOB)]
                  env:
                    - {name: COBUY_DEVICE, value: cuda}  # an unusable GPU fails the job, where auto would use the CPU
                    - name: JOB
                      valueFrom:
                        fieldRef: {fieldPath: "metadata.labels['cobuy/job']"}
                  envFrom:
                    - configMapRef: {name: cobuy}
                    - secretRef: {name: cobuy}
                  resources:
                    requests: {cpu: 2, memory: 8Gi}
                    limits: {memory: 8Gi, nvidia.com/gpu: 1}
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

  - apiVersion: batch/v1
    kind: CronJob
    metadata:
      name: train-trends
    spec:
      schedule: "25 2 * * *"
      concurrencyPolicy: Forbid
      jobTemplate:
        spec:
          backoffLimit: 1
          activeDeadlineSeconds: 7200
          template:
            metadata:
              labels: {app.kubernetes.io/component: train, cobuy/job: trends}
            spec: *pod

  - apiVersion: batch/v1
    kind: CronJob
    metadata:
      name: train-demand
    spec:
      schedule: "45 2 * * *"
      concurrencyPolicy: Forbid
      jobTemplate:
        spec:
          backoffLimit: 1
          activeDeadlineSeconds: 7200
          template:
            metadata:
              labels: {app.kubernetes.io/component: train, cobuy/job: demand}
            spec: *pod
