---
# The file that a playbook writes for this host, from the `variable` and the `default` in __gpu_fleet_file. The path is
# made absolute, because a module runs in the playbook's folder. If hosts share it, each puts its name before the file's.
__gpu_fleet_own_file: >-
  {%- set paths = {} -%}
  {%- set name = __gpu_fleet_file.variable -%}
  {%- set of_play = '' if name in hostvars[inventory_hostname] else lookup('ansible.builtin.vars', name, default='') -%}
  {%- for host in ansible_play_hosts_all -%}
  {%- set given = hostvars[host][name] | default(of_play) | default('', true) | trim -%}
  {%- set _ = paths.update({host: (given or __gpu_fleet_file.default) | expanduser | realpath}) -%}
  {%- endfor -%}
  {%- set own = paths[inventory_hostname] -%}
  {{ own if paths.values() | select('eq', own) | list | length == 1 else
  [own | dirname, inventory_hostname | replace('/', '_') ~ '-' ~ own | basename] | path_join }}
