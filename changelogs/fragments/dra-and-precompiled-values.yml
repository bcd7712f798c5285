---
minor_changes:
  - gpu_operator_values - refuse values that a GPUCluster cannot work with (``dra-needs-newer-driver``,
    ``dra-values-invalid``), and a change of ``usePrecompiled`` or ``driverType`` in the chart's NVIDIADriver
    (``driver-field-immutable``). Warn of a precompiled driver whose version is not a branch.
bugfixes:
  - gpu_operator_values - count DRA nodes with a driver on the host among those that an outage hits.
  - gpu_operator_values - leave nodes for virtual machines out of the checks of the driver.
