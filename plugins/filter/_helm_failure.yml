---
DOCUMENTATION:
  name: _helm_failure
  short_description: A failed Helm task as a result without its secrets
  description: For the collection's own roles. It may change in any release.
  author: The gpuops.fleet contributors
  positional: values_in_base64
  options:
    _input: {description: The result of the Helm task., type: dict, required: true}
    values_in_base64: {description: The values that Helm was given., type: str, required: true}

EXAMPLES: ""

RETURN:
  _value: {description: A result for the report., type: dict}
