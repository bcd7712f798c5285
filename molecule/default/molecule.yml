---
# Needs a sandbox with the demo's fleet: `make molecule` starts one.
prerun: false
ansible:
  executor:
    args:
      ansible_playbook:
        - --extra-vars=@${MOLECULE_PROJECT_DIRECTORY}/examples/fleet.yml
        - --extra-vars=@${SANDBOX_CHART_VARIABLES}
  playbooks:
    converge: converge.yml
    verify: verify.yml
scenario:
  test_sequence:
    - converge
    - idempotence
    - verify
