"""Every values path that some chart from v24.9 to v26.7 reads. The chart passes on any key below a listed path."""

from __future__ import annotations

CHART_NAME, NFD = "gpu-operator", "node-feature-discovery"
IMAGE = "repository image version imagePullPolicy imagePullSecrets "
OPERAND = IMAGE + "enabled env args resources "

KEYS_BY_SECTION = {
    "ccManager": OPERAND + "defaultMode hostNetwork",
    "cdi": "default enabled nriPluginEnabled",
    "clusterPolicy": "deployCR",
    "daemonsets": "annotations labels priorityClassName rollingUpdate.maxUnavailable tolerations updateStrategy",
    "dcgm": OPERAND + "hostNetwork",
    "dcgmExporter": (
        OPERAND + "annotations config.create config.data config.name enablePodLabels enablePodUID hostNetwork hostPID "
        "hpcJobMapping podLabelAllowlistRegex service serviceMonitor"
    ),
    "devicePlugin": OPERAND + "config.create config.data config.default config.name hostNetwork mps.root",
    "draDriver": (
        IMAGE + "computeDomains.controller computeDomains.enabled computeDomains.kubeletPlugin featureGates "
        "gpus.kubeletPlugin"
    ),
    "driver": (
        OPERAND.replace("resources", "resources.limits resources.requests resources.claims") + "certConfig hostNetwork "
        "kernelModuleConfig kernelModuleType licensingConfig livenessProbe manager.env manager.image "
        "manager.imagePullPolicy manager.imagePullSecrets manager.repository manager.version "
        "startupProbe.failureThreshold startupProbe.initialDelaySeconds startupProbe.periodSeconds "
        "startupProbe.successThreshold startupProbe.timeoutSeconds "
        "nvidiaDriverCRD.deployDefaultCR nvidiaDriverCRD.driverType nvidiaDriverCRD.enabled "
        "nvidiaDriverCRD.nodeSelector rdma.enabled rdma.useHostMofed readinessProbe repoConfig secretEnv "
        "upgradePolicy.autoUpgrade upgradePolicy.drain.deleteEmptyDir upgradePolicy.drain.enable "
        "upgradePolicy.drain.force upgradePolicy.drain.podSelector upgradePolicy.drain.timeoutSeconds "
        "upgradePolicy.gpuPodDeletion.deleteEmptyDir upgradePolicy.gpuPodDeletion.force "
        "upgradePolicy.gpuPodDeletion.timeoutSeconds upgradePolicy.maxParallelUpgrades "
        "upgradePolicy.maxUnavailable upgradePolicy.waitForCompletion.podSelector "
        "upgradePolicy.waitForCompletion.timeoutSeconds useOpenKernelModules usePrecompiled virtualTopology"
    ),
    "extraObjects": "",
    "fullnameOverride": "",
    "gdrcopy": IMAGE + "args enabled env",
    "gds": IMAGE + "args enabled env",
    "gfd": OPERAND + "hostNetwork",
    "global": "",
    "gpuCluster": "deployCR",
    "hostPaths": "driverInstallDir kubeletRootDir rootFS",
    "kataManager": OPERAND + "config hostNetwork",
    "kataSandboxDevicePlugin": OPERAND + "hostNetwork",
    "mig": "strategy",
    "migManager": OPERAND + "config.create config.data config.default config.name gpuClientsConfig hostNetwork",
    "nameOverride": "",
    "nfd": "enabled nodefeaturerules",
    NFD: (
        "checksumValuesOnly enableNodeFeatureApi featureGates fullnameOverride gc global image imagePullSecrets master "
        "nameOverride namespaceOverride postDeleteCleanup priorityClassName prometheus tls topologyUpdater worker"
    ),
    "nodeStatusExporter": OPERAND + "hostNetwork",
    "operator": (
        IMAGE + "affinity annotations cleanupCRD defaultGPUMode defaultRuntime env initContainer.image "
        "initContainer.imagePullPolicy initContainer.imagePullSecrets initContainer.repository "
        "initContainer.version labels logging.develMode logging.level logging.timeEncoding metrics.serviceMonitor "
        "nodeSelector priorityClassName resources runtimeClass tolerations upgradeCRD use_ocp_driver_toolkit"
    ),
    "platform": "openshift",
    "psa": "enabled",
    "sandboxDevicePlugin": OPERAND + "hostNetwork",
    "sandboxWorkloads": "defaultWorkload enabled mode",
    "toolkit": IMAGE + "enabled env hostNetwork installDir resources",
    "validator": (
        IMAGE + "args cuda.env driver.env env hostNetwork plugin.env resources toolkit.env vfioPCI.env vgpuDevices.env "
        "vgpuManager.env"
    ),
    "vfioManager": (
        OPERAND + "driverManager.env driverManager.image driverManager.imagePullPolicy driverManager.repository "
        "driverManager.version hostNetwork"
    ),
    "vgpuDeviceManager": OPERAND + "config hostNetwork",
    "vgpuManager": (
        OPERAND + "driverManager.env driverManager.image driverManager.imagePullPolicy driverManager.repository "
        "driverManager.version hostNetwork kernelModuleConfig"
    ),
}
PATHS = [(section, *key.split(".")) for section, keys in KEYS_BY_SECTION.items() for key in keys.split()]
PATHS += [(section,) for section, keys in KEYS_BY_SECTION.items() if not keys]


def keys_in(section: str) -> set[str]:
    """Return the keys directly below one of the chart's top-level sections."""
    return {path.partition(".")[0] for path in KEYS_BY_SECTION[section].split()}
