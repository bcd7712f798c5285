---
__gpu_fleet_json: "{{ gpu_fleet_report_json | default('') }}"
__gpu_fleet_html: "{{ gpu_fleet_report_html | default('') }}"
