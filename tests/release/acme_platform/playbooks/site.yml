---
- name: Set the platform up
  hosts: localhost
  gather_facts: false
  roles:
    - acme.platform.gpus
