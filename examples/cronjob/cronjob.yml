---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: gpu-fleet-converge
spec:
  schedule: "0 1 * * *"
  timeZone: Etc/UTC
  startingDeadlineSeconds: 1800  # a missed night is not made up for by day
  concurrencyPolicy: Forbid  # Replace would stop a rollout
  successfulJobsHistoryLimit: 3
  failedJobsHistoryLimit: 7
  jobTemplate:
    spec:
      backoffLimit: 0  # the next run goes on where this one ended
      activeDeadlineSeconds: 21600  # the window below, and two hours for the last node
      template:
        metadata:
          labels:
            app.kubernetes.io/name: gpu-fleet
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
            karpenter.sh/do-not-disrupt: "true"
        spec:
          serviceAccountName: gpuops-fleet-rollouts
          restartPolicy: Never
          terminationGracePeriodSeconds: 2400  # a driver that has been changed is still built and verified
          affinity:
            nodeAffinity:  # off the GPU nodes, since a run never drains its own
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms:
                  - matchExpressions:
                      - {key: nvidia.com/gpu.present, operator: NotIn, values: ["true"]}
                      - {key: feature.node.kubernetes.io/pci-10de.present, operator: NotIn, values: ["true"]}
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            fsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: ansible
              image: gpu-fleet
              command: [python3, /etc/gpu-fleet/init.py, ansible-playbook]
              args:
                - gpuops.fleet.converge
                - --extra-vars=gpu_fleet_start_within=4h
                - --extra-vars=@/etc/gpu-fleet/fleet.yml
                - --diff
              workingDir: /tmp
              env:
                - {name: HOME, value: /tmp}
                - {name: USER, value: ansible}  # the image's /etc/passwd need not know the user
                - {name: ANSIBLE_REMOTE_TMP, value: /tmp/.ansible/tmp}
                - {name: ANSIBLE_LOCALHOST_WARNING, value: "false"}  # with no inventory, the cluster is the pod's own
                - {name: ANSIBLE_INVENTORY_UNPARSED_WARNING, value: "false"}
              resources:
                requests: {cpu: 250m, memory: 512Mi}
                limits: {memory: 2Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: files, mountPath: /etc/gpu-fleet, readOnly: true}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - name: files
              configMap: {name: gpu-fleet}
            - name: tmp
              emptyDir: {sizeLimit: 1Gi}
