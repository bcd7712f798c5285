---
DOCUMENTATION:
  name: _own_file
  short_description: The file that a playbook writes for one host
  description: For the collection's own playbooks. It may change in any release.
  author: The gpuops.fleet contributors
  positional: default, variable, host, hosts, hostvars
  options:
    _input: {description: The path that the user gave for this host., type: str, required: true}
    default: {description: The path if none is given., type: str, required: true}
    variable: {description: The variable that holds the path., type: str, required: true}
    host: {description: The host to choose for., type: str, required: true}
    hosts: {description: The hosts of the play., type: list, elements: str, required: true}
    hostvars: {description: The variables of every host., type: dict, required: true}

EXAMPLES: ""

RETURN:
  _value: {description: An absolute path that no other host of the play gets., type: str}
