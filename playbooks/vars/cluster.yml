---
# A cluster is not a machine: unless its host says otherwise, modules run with Ansible's own Python.
ansible_python_interpreter: >-
  {{ hostvars[inventory_hostname].ansible_python_interpreter | default(ansible_playbook_python
     if hostvars[inventory_hostname].ansible_connection | default('local') == 'local' else 'auto_silent') }}
