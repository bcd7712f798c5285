"""For any kubeconfig, the collection reaches the server that kubectl reaches, as the same user."""

import json
import os
import shutil

import kubernetes
import pytest

from plugins.module_utils._common.errors import FleetError
from tests.integration import proxies
from tests.integration.logins import (
    config_with,
    embedded_certificate,
    identity,
    kubectl,
    kubectls_identity,
    log_in,
    same_as_kubectl,
    user,
    write,
)

ACTING = {
    "as": "josé",
    "as-uid": "1234",
    "as-groups": ["red", "blue"],
    "as-user-extra": {"example.com/ticket": ["a", "b"], "reason": ["50% done"]},
}


@pytest.fixture
def plane(sandbox):
    return sandbox.control_plane


@pytest.fixture
def use(monkeypatch, tmp_path):
    """Sets KUBECONFIG to one file for each content, each in a folder of its own. None is a missing file."""

    def use(*contents):
        paths = [tmp_path / str(number) / "config" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            if content is not None:
                write(path, content)
        monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))
        return paths

    return use


@pytest.fixture
def agreed(sandbox, tmp_path):
    return lambda: same_as_kubectl(sandbox, tmp_path)["username"]


def named(plane, name, login, **cluster):
    """A kubeconfig whose context, cluster and user all have this name."""
    config = config_with(plane, {"token": plane.tokens[login]}, **cluster)
    config["clusters"][0]["name"] = config["users"][0]["name"] = config["current-context"] = name
    config["contexts"] = [{"name": name, "context": {"cluster": name, "user": name}}]
    return config


class TestSeveralFiles:
    @pytest.fixture
    def staging(self, plane):
        return named(plane, "staging", "guest")

    @pytest.fixture
    def prod(self, plane):
        """Another address, so that the server shows which file's cluster was taken."""
        with proxies.balancer(plane.port) as address:
            yield named(plane, "prod", "ansible", server=address)

    def test_the_first_current_context_wins(self, use, agreed, staging, prod):
        use(staging, prod)
        assert agreed() == "guest"
        use(prod, staging)
        assert agreed() == "ansible"

    def test_an_empty_current_context_counts_for_nothing(self, use, agreed, staging, prod):
        use({**prod, "current-context": ""}, staging, {**prod, "current-context": ""})
        assert agreed() == "guest"

    def test_the_first_entry_of_a_name_is_taken_whole(self, use, agreed, staging, prod):
        later = json.loads(json.dumps(prod).replace('"prod"', '"staging"'))
        later["users"][0]["user"]["as"] = "intruder"
        later["contexts"][0]["context"]["user"] = "absent"
        use(staging, later)
        assert agreed() == "guest"

    def test_a_context_may_name_entries_of_other_files(self, use, agreed, staging, prod):
        mixed = {"name": "mixed", "context": {"cluster": "prod", "user": "staging"}}
        use({"current-context": "mixed", "users": None}, staging, prod, {"contexts": [mixed]})
        assert agreed() == "guest"

    def test_missing_empty_and_repeated_files_are_passed_over(self, use, agreed, staging, prod, monkeypatch):
        paths = use(None, "", "# nothing yet\n", staging, prod)
        monkeypatch.setenv("KUBECONFIG", ":".join(map(str, ["", *paths, paths[3], ""])))
        assert agreed() == "guest"

    def test_the_options_take_a_list_and_a_context_too(self, use, staging, prod):
        paths = os.pathsep.join(map(str, use(staging, prod)))
        assert user({"kubeconfig": paths}) == "guest"
        assert user({"kubeconfig": paths, "context": "prod"}) == user({"context": "prod"}) == "ansible"

    def test_relative_paths_start_at_the_file_that_holds_them(self, use, agreed, plane):
        config = config_with(plane, {"client-certificate": "robot.crt", "client-key": "../1/robot.key"})
        config["clusters"][0]["cluster"] = {"server": plane.url, "certificate-authority": "ca.crt"}
        first, second = use({**config, "users": []}, {"users": config["users"]})
        shutil.copy(plane.authority.certificate, first.parent)
        for path in plane.authority.issue("robot"):
            shutil.copy(path, second.parent)
        assert agreed() == "robot"

    def test_a_broken_file_is_not_passed_over(self, use, sandbox, prod):
        broken, _ = use("contexts: [", prod)
        assert kubectl(sandbox, "auth", "whoami").returncode != 0
        with pytest.raises(FleetError, match=f"The kubeconfig {broken}: not valid YAML"):
            log_in({})

    def test_a_missing_relative_path_is_not_passed_over(self, use, prod, monkeypatch):
        monkeypatch.setenv("KUBECONFIG", f"staging:{use(prod)[0]}")
        with pytest.raises(FleetError, match=r"no kubeconfig at staging in .*absolute path"):
            log_in({})

    def test_a_new_login_after_a_401_stays_on_its_cluster(self, use, staging, prod):
        first, _ = use(staging, prod)
        transport = log_in({})
        write(first, {**staging, "current-context": "prod"})
        transport.log_in_again(transport.session)
        assert identity(transport)["username"] == "guest"
        write(first, json.dumps(prod).replace('"prod"', '"staging"'))
        with pytest.raises(FleetError, match="The kubeconfig changed during the run"):
            transport.log_in_again(transport.session)


class TestInAPod:
    @pytest.fixture(autouse=True)
    def _service_account_of_guest(self, plane, monkeypatch, tmp_path):
        """kubectl reads a service account only from its fixed place, so it is asked only where a kubeconfig wins."""
        library = kubernetes.config.incluster_config
        monkeypatch.setattr(library, "SERVICE_TOKEN_FILENAME", str(write(tmp_path / "token", plane.tokens["guest"])))
        monkeypatch.setattr(library, "SERVICE_CERT_FILENAME", str(plane.authority.certificate))
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(plane.port))
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.delenv("KUBECONFIG")

    def test_the_service_account_serves_when_no_kubeconfig_has_a_context(self, sandbox, tmp_path):
        assert user({}) == "guest"
        write(tmp_path / ".kube/config", {"current-context": "", "clusters": None})
        handed = write(tmp_path / "handed", log_in({}).session.as_kubeconfig("handed"))
        assert user({}) == kubectls_identity(sandbox, f"--kubeconfig={handed}")["username"] == "guest"

    def test_the_variable_comes_first(self, use, agreed, plane, tmp_path):
        write(tmp_path / ".kube/config", config_with(plane, embedded_certificate(plane, "at-home")))
        use(plane.kubeconfig("ansible"))
        assert agreed() == "ansible"

    def test_the_default_file_comes_next(self, agreed, plane, tmp_path, monkeypatch):
        monkeypatch.setenv("KUBECONFIG", "")
        write(tmp_path / ".kube/config", plane.kubeconfig("ansible"))
        assert agreed() == "ansible"

    @pytest.mark.parametrize(
        ("content", "message"),
        [
            (None, "There is no kubeconfig at"),
            ("", "no current-context is set"),
            ({"current-context": "gone"}, 'there is no context "gone"'),
            ({"current-context": "a", "contexts": [{"name": "a", "context": {"cluster": "b"}}]}, 'no cluster "b"'),
        ],
    )
    def test_an_unusable_variable_leads_to_no_other_cluster(self, use, plane, tmp_path, content, message):
        write(tmp_path / ".kube/config", plane.kubeconfig("ansible"))
        use(content)
        with pytest.raises(FleetError, match=message):
            log_in({})

    def test_a_named_context_is_not_replaced_by_the_service_account(self):
        with pytest.raises(FleetError, match="There is no kubeconfig at"):
            log_in({"context": "prod"})


class TestIdentity:
    def test_every_field_of_impersonation(self, use, sandbox, plane, tmp_path):
        use(config_with(plane, {"token": plane.tokens["ansible"], **ACTING}))
        assert same_as_kubectl(sandbox, tmp_path) == {
            "username": "josé",
            "uid": "1234",
            "groups": ["red", "blue", "system:authenticated"],
            "extra": ACTING["as-user-extra"],
        }

    def test_options_override_impersonation_as_kubectls_flags_do(self, use, sandbox, plane):
        use(config_with(plane, {"token": plane.tokens["ansible"], **ACTING}))
        assert identity(log_in({"impersonate_user": "other"})) == kubectls_identity(sandbox, "--as=other")
        assert identity(log_in({"impersonate_groups": ["green"]})) == kubectls_identity(sandbox, "--as-group=green")

    def test_a_token_file_beats_a_token_while_it_can_be_read(self, use, agreed, plane):
        (path,) = use(config_with(plane, {"token": plane.tokens["ansible"], "tokenFile": "token"}))
        assert agreed() == "ansible"
        write(path.with_name("token"), plane.tokens["guest"] + "\n")
        assert agreed() == "guest"

    def test_a_certificate_beats_a_token(self, use, agreed, plane):
        use(config_with(plane, {"token": plane.tokens["ansible"], **embedded_certificate(plane, "robot")}))
        assert agreed() == "robot"

    def test_a_plain_http_server_gets_no_credentials(self, use, sandbox, plane):
        seen = []

        class Recording(proxies.Quiet):
            def do_GET(self):
                seen.append((self.headers["Authorization"], self.headers["Impersonate-User"]))
                self.send_error(404)

        with proxies.serving(Recording) as server:
            use(config_with(plane, {"token": plane.tokens["ansible"], "as": "viewer"}, server=server))
            kubectl(sandbox, "get", "--raw=/version")
            log_in({}).session.open("GET", "/version", None, {}, 60)
        assert len(seen) >= 2
        assert set(seen) == {(None, "viewer")}


class TestServer:
    def test_tls_server_name_is_the_name_that_is_checked(self, use, agreed, sandbox, plane):
        by_name = f"https://localhost:{plane.port}"  # the certificate names only 127.0.0.1
        use(config_with(plane, server=by_name, tls_server_name="127.0.0.1"))
        assert agreed() == "ansible"
        use(config_with(plane, tls_server_name="another.invalid"))
        assert "another.invalid" in kubectl(sandbox, "get", "--raw=/version").stderr
        with pytest.raises(FleetError, match=r"is not trusted.*set tls-server-name"):
            user({})

    def test_an_address_that_the_certificate_does_not_name_is_refused(self, use, sandbox, plane):
        use(config_with(plane, server=f"https://localhost:{plane.port}"))
        assert "localhost" in kubectl(sandbox, "get", "--raw=/version").stderr
        with pytest.raises(FleetError, match=r"is not trusted.*set tls-server-name"):
            user({})

    def test_verification_can_be_skipped(self, use, agreed, plane):
        use(config_with(plane, certificate_authority_data=None, insecure_skip_tls_verify=True))
        assert agreed() == "ansible"
        with pytest.raises(FleetError, match="is not trusted"):
            user({"validate_certs": True})


def twice(config, kind):
    return {**config, kind: config[kind] * 2}


MISTAKES = {
    'the context "local" is defined 2 times': lambda plane: twice(config_with(plane), "contexts"),
    'the user "ansible" is defined 2 times': lambda plane: twice(config_with(plane), "users"),
    "users must be a list of mappings": lambda plane: {**config_with(plane), "users": {"token": "hunter2"}},
    "must be a YAML mapping": lambda plane: ["hunter2"],
    'no credentials for the user "ansible"': lambda plane: {**config_with(plane), "users": []},
    "has no server": lambda plane: config_with(plane, server=""),
    "must be true or false": lambda plane: config_with(plane, insecure_skip_tls_verify="false"),
    "as-groups must be a list": lambda plane: config_with(plane, {"token": "hunter2", "as": "a", "as-groups": "b"}),
    "as-user-extra must be a list": lambda plane: config_with(plane, {"as": "a", "as-user-extra": {"b": "c"}}),
    "impersonated without a user": lambda plane: config_with(plane, {"token": "hunter2", "as-groups": ["b"]}),
    "holds a line break": lambda plane: config_with(plane, {"token": "hunter2\nhunter2"}),
    "check tokenFile": lambda plane: config_with(plane, {"tokenFile": "absent"}),
    "is not base64": lambda plane: config_with(plane, certificate_authority_data="a"),
    "CA is not a PEM certificate": lambda plane: config_with(plane, certificate_authority_data="aGk="),
    "give a pair that matches": lambda plane: config_with(
        plane,
        {**embedded_certificate(plane, "a"), "client-key-data": embedded_certificate(plane, "b")["client-key-data"]},
    ),
    "auth-provider other gave no token": lambda plane: config_with(plane, {"auth-provider": {"name": "other"}}),
    "proxy-url is no proxy URL": lambda plane: config_with(plane, proxy_url="ftp://me:hunter2@127.0.0.1"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_what_kubectl_cannot_use_is_refused_with_its_cause(use, sandbox, plane, modules, message):
    use(MISTAKES[message](plane))
    assert kubectl(sandbox, "get", "--raw=/api/v1/nodes").returncode != 0
    refusal = modules.fail("gpu_fleet_info")["msg"]
    assert message in refusal
    assert "hunter2" not in refusal
