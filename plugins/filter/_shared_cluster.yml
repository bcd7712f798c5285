---
DOCUMENTATION:
  name: _shared_cluster
  short_description: The refusal of a host that reaches another host's cluster
  description: For the collection's own playbooks. It may change in any release.
  author: The gpuops.fleet contributors
  positional: host, hostvars
  options:
    _input: {description: The hosts of the play., type: list, elements: str, required: true}
    host: {description: The host to judge., type: str, required: true}
    hostvars: {description: The variables of every host., type: dict, required: true}

EXAMPLES: ""

RETURN:
  _value: {description: A result for the report. It is empty if the host has its cluster to itself., type: dict}
