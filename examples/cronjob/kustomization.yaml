---
# ansible-playbook gpuops.fleet.access -e gpu_fleet_access_tier=rollouts  # makes the namespace and the account
# kubectl apply --kustomize examples/cronjob
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: gpuops-fleet
resources:
  - cronjob.yml
images:
  - name: gpu-fleet  # built from ../execution-environment.yml
    newName: registry.example.com/gpu-fleet
    newTag: 1.0.0
configMapGenerator:
  - name: gpu-fleet  # each edit makes a ConfigMap of its own, so a running job keeps the files that it began with
    files:
      - fleet.yml
      - init.py
