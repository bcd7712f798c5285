"""The inventory plugin reads kubeconfigs as the modules do."""

import json
import shutil

import pytest

from tests.integration.logins import config_with, write

STRICT = {"ANSIBLE_INVENTORY_UNPARSED_FAILED": "true", "KUBECONFIG": "/nonexistent"}


@pytest.mark.parametrize("vaulted", [False, True])
def test_several_files_start_at_the_inventory_and_the_first_wins(cluster, tmp_path, vaulted):
    sandbox, plane = cluster.sandbox, cluster.sandbox.control_plane
    cluster.add_node("l4", "L4", labels={"nvidia.com/gpu.present": "true"})
    login = {"token": plane.tokens["ansible"], "as": "lister", "as-groups": ["system:masters"]}
    config = config_with(plane, login, certificate_authority_data=None, certificate_authority="ca.crt")
    write(tmp_path / "first", {"current-context": "local"})
    second = write(tmp_path / "keys/second", {**config, "current-context": "absent"})
    shutil.copy(plane.authority.certificate, second.parent)
    password = f"--vault-password-file={write(tmp_path / 'password', 'open sesame')}"
    if vaulted:
        sandbox.run("ansible-vault", "encrypt", password, second, check=True)
    source = write(tmp_path / "gpu_nodes.yml", {"plugin": "gpuops.fleet.gpu_nodes", "kubeconfig": "first:keys/second"})
    done = sandbox.run("ansible-inventory", "-i", source, "--list", password, env=STRICT)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["gpu_nodes"]["hosts"] == ["l4"]
    assert f"{tmp_path}/first:{second}" in done.stdout
    without_rights = {"name": "ansible", "user": {**login, "as-groups": []}}
    write(tmp_path / "first", {"current-context": "local", "users": [without_rights]})
    done = sandbox.run("ansible-inventory", "-i", source, "--list", password, env=STRICT)
    assert 'User "lister" cannot list' in " ".join(done.stderr.split())


def test_a_vaulted_file_that_is_not_yaml_is_not_quoted(sandbox, tmp_path):
    password = f"--vault-password-file={write(tmp_path / 'password', 'open sesame')}"
    sandbox.run("ansible-vault", "encrypt", password, write(tmp_path / "config", "users: [{token: hunter2"), check=True)
    source = write(tmp_path / "gpu_nodes.yml", {"plugin": "gpuops.fleet.gpu_nodes", "kubeconfig": "config"})
    done = sandbox.run("ansible-inventory", "-i", source, "--list", password, "-vvv", env=STRICT)
    assert "cannot be decrypted as YAML" in " ".join(done.stderr.split())
    assert "hunter2" not in done.stdout + done.stderr
