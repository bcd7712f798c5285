---
minor_changes:
  - node_maintenance - prints one summary of all hosts, after the last batch or a failure.
  - The summary counts reserved nodes, and limits the lines for each reason code.
bugfixes:
  - The summary no longer promises a later run for nodes that wait for a person, and names them instead.
