from tests.integration.conftest import _no_outside_cluster, cluster, modules, playbooks, sandbox  # noqa: F401
