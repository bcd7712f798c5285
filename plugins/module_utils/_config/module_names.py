"""The names of the modules, by which the table of options says who takes an option."""

TOLERATIONS = "gpu_daemonset_tolerations"
DRIVER = "gpu_driver_rollout"
ACCESS = "gpu_fleet_access"
EXPORT = "gpu_fleet_export"
INFO = "gpu_fleet_info"
PLAN = "gpu_fleet_plan"
DRAIN = "gpu_node_drain"
PAUSE = "gpu_fleet_pause"
CONVERGE = "_converge"  # takes all the options of PLAN
REBOOT = "gpu_node_reboot"
NODE_ROLLOUT = "gpu_node_rollout"
TAINT = "gpu_node_taint"
VALUES = "gpu_operator_values"
MIG = "mig_config_apply"
BUNDLE = "gpu_support_bundle"
BREAKER = "stuck_pod_breaker"
MODULES = (
    CONVERGE,
    PAUSE,
    TOLERATIONS,
    DRIVER,
    ACCESS,
    INFO,
    PLAN,
    DRAIN,
    REBOOT,
    NODE_ROLLOUT,
    TAINT,
    VALUES,
    MIG,
    BREAKER,
    EXPORT,
    BUNDLE,
)
