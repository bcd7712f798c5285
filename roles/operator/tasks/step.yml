---
- name: Make a private folder for Helm's input
  ansible.builtin.tempfile:
    state: directory
    prefix: gpuops-fleet-
  register: __gpu_fleet_folder
  changed_when: false

- name: Apply the operator's values
  block:
    - name: Work out the operator's values
      gpuops.fleet.gpu_operator_values:
        fleet_variables: true
        steps: "{{ __gpu_fleet_steps | default(omit) }}"
        started_at: "{{ __gpu_fleet_plan.started_at }}"
        helm_folder: "{{ __gpu_fleet_folder.path }}"
      register: __gpu_fleet_step
      failed_when: false  # the report fails the play

    - name: Roll the release back, as asked
      ansible.builtin.command:
        argv: "{{ __gpu_fleet_step.helm.rollback }}"
      environment: "{{ __gpu_fleet_step.helm.environment | default({}) }}"
      register: __gpu_fleet_rollback
      no_log: true
      changed_when: true
      failed_when: false
      when: __gpu_fleet_step.helm.rollback | default([]) is truthy

    # No --wait: it would wait for healthy nodes, and their repair comes later.
    - name: Install or upgrade the release
      kubernetes.core.helm:
        kubeconfig: "{{ __gpu_fleet_step.helm.kubeconfig }}"
        validate_certs: true  # the kubeconfig decides, not the environment
        release_name: "{{ __gpu_fleet_step.helm.release_name }}"
        release_namespace: "{{ __gpu_fleet_step.helm.release_namespace }}"
        create_namespace: true
        chart_ref: "{{ __gpu_fleet_step.helm.chart_ref }}"
        chart_repo_url: "{{ __gpu_fleet_step.helm.chart_repo_url or omit }}"
        chart_version: "{{ __gpu_fleet_step.helm.chart_version or omit }}"
        values_files: ["{{ __gpu_fleet_step.helm.values_file }}"]
        force_conflicts: "{{ __gpu_fleet_step.helm.force_conflicts or omit }}"
      environment: "{{ __gpu_fleet_step.helm.environment | default({}) }}"
      register: __gpu_fleet_helm
      no_log: true  # its result holds the values
      failed_when: false  # Ansible shows a task's error even under no_log, and Helm's errors quote the values
      when: __gpu_fleet_step.helm is defined and __gpu_fleet_step.needs_upgrade and __gpu_fleet_rollback.rc | default(0) == 0

    - name: Handle Helm's failure
      when: __gpu_fleet_rollback.rc | default(0) != 0 or (__gpu_fleet_helm is not skipped and __gpu_fleet_helm.status is not defined)
      ansible.builtin.include_tasks: helm_failure.yml

  always:
    - name: Remove the folder
      ansible.builtin.file:
        path: "{{ __gpu_fleet_folder.path }}"
        state: absent
      changed_when: false
