---
# Ends a playbook. Its input is __gpu_fleet_subject: a run's `plan` and `steps`, one `task`'s result, or nothing.
- name: Diagnose the fleet
  gpuops.fleet.gpu_fleet_info:
    fleet_variables: true
    detailed: true
  register: __gpu_fleet_info
  no_log: true  # too large for an AWX event
  failed_when: false
  ignore_unreachable: true
  when: __gpu_fleet_subject is falsy or (__gpu_fleet_json or __gpu_fleet_html) is truthy

- name: Summary
  gpuops.fleet._report:
    of: "{{ __gpu_fleet_subject }}"
    fleet: "{{ __gpu_fleet_info }}"
    json: "{{ __gpu_fleet_json }}"
    html: "{{ __gpu_fleet_html }}"
    fail_on_drift: "{{ gpu_fleet_fail_on_drift | default(false) }}"
  register: __gpu_fleet_summary

- name: Fail if anything did
  ansible.builtin.fail:
    msg: "{{ __gpu_fleet_summary.failure }}"
  when: __gpu_fleet_summary.failure is truthy
