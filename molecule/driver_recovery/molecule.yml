---
# Needs a sandbox with the demo's fleet, in which h100-1 is deadlocked: `make test-release` starts one.
prerun: false
ansible:
  playbooks:
    prepare: prepare.yml
    converge: converge.yml
    verify: verify.yml
scenario:
  test_sequence:
    - prepare
    - converge
    - idempotence
    - verify
