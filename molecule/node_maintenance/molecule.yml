---
# Needs a sandbox with the demo's fleet: `make test-release` starts one. Maintenance is not idempotent.
prerun: false
ansible:
  playbooks:
    converge: converge.yml
    verify: verify.yml
scenario:
  test_sequence:
    - converge
    - verify
