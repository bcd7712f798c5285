---
- name: Check the inventory
  hosts: "{{ gpu_fleet_hosts | default(groups['all'] or 'localhost') }}"  # each host is one cluster
  connection: local
  gather_facts: false
  vars_files: [vars/cluster.yml]
  tasks:
    - name: Check that each host is a different cluster
      ansible.builtin.include_tasks: tasks/identify.yml
      when: ansible_play_hosts_all | length > 1

- name: Converge the GPU fleet  # noqa: run-once[play]
  hosts: "{{ gpu_fleet_hosts | default(groups['all'] or 'localhost') }}"  # each host is one cluster
  connection: local
  gather_facts: false
  vars_files: [vars/cluster.yml]
  strategy: free  # one cluster's long rollout must not hold up the next step of another
  tasks:
    - name: Do the work
      ansible.builtin.import_role:
        name: gpuops.fleet.converge
        tasks_from: work

- name: Report
  hosts: "{{ gpu_fleet_hosts | default(groups['all'] or 'localhost') }}"  # each host is one cluster
  connection: local
  gather_facts: false
  vars_files: [vars/cluster.yml]
  tasks:
    - name: Report on the work
      ansible.builtin.import_role:
        name: gpuops.fleet.converge
        tasks_from: conclude
