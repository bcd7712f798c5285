"""Each form in which people write a secret stays out of diffs, findings and errors."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from plugins.module_utils._common.secrets import Secrets, find_secrets, redact
from tests.integration.runners import Modules


def args(*words):
    return {"dcgmExporter": {"args": list(words)}}


def env(name, value):
    return {"driver": {"env": [{"name": name, "value": value}]}}


def embedded(config):
    return {"devicePlugin": {"config": {"create": True, "name": "c", "default": "any", "data": {"any": config}}}}


FORMS = {
    "flag, then value": args("--api-token", "s3cret"),
    "flag and value in one": args("-v --api-token s3cret -q"),
    "flag with one dash": args("-password=s3cret"),
    "flag with a suffix": args("--secret-value=s3cret"),
    "flag with quotes": args("--password='two s3cret words'"),
    "header": args("-H", "Authorization: Bearer s3cret"),
    "PASS": env("PROXY_PASS", "s3cret"),
    "PWD": env("DB_PWD", "s3cret"),
    "url": env("HTTPS_PROXY", "http://bob:s3cret@proxy:3128"),
    "url with a slash": env("HTTPS_PROXY", "http://bob:s3cret/x@proxy:3128"),
    "url with an at sign": env("HTTPS_PROXY", "http://bob:x@s3cret@proxy:3128"),
    "url with a token for a user": env("REPO", "https://ghp_s3cret0123456789abcdef@git.example/a"),
    "url with a query": env("REPO", "https://git.example/a?x=1&access_token=s3cret"),
    "json": env("LOGIN", '{"user":"bob","password":"s3cret"}'),
    "embedded mapping": embedded({"version": "v1", "token": "s3cret"}),
    "embedded section": embedded("version: v1\ncredentials:\n  bob: s3cret\n"),
    "embedded block": embedded("version: v1\ntoken: |\n  first line\n  s3cret line\n"),
    "embedded quote": embedded({"version": "v1", "token": "'s3cret' #"}),
    "embedded and broken": embedded("token: s3cret\n  a: ["),
    "Secret as text": {"extraObjects": ["kind: Secret\nstringData:\n  gridd.conf: s3cret\n"]},
    "env as a mapping": {"toolkit": {"env": {"NGC_API_KEY": "s3cret"}}},
    "env as text": {"toolkit": {"env": ["NGC_API_KEY=s3cret"]}},
    "env without name and value": {"toolkit": {"env": [{"NGC_API_KEY": "s3cret"}]}},
    "assignment as a key": {"toolkit": {"NGC_API_KEY=s3cret": None}},
    "dotted key": {"global.password": "s3cret"},
    "misspelt section": {"tolkit": env("NGC_API_KEY", "s3cret")["driver"]},
}


@pytest.mark.parametrize("values", FORMS.values(), ids=FORMS)
def test_no_form_shows_in_a_diff_or_a_finding(values, tmp_path):
    assert "s3cret" not in str(redact(values, values))
    assert "<hidden>" in str(redact(values, values))
    for ignored in ([], ["unknown-key", "invalid-value", "sharing-invalid"]):
        asked = {"overrides": values, "dest": str(tmp_path / "values.yaml"), "ignore_findings": ignored}
        result = Modules().run("gpu_operator_values", check=True, offline=True, **asked)
        assert "s3cret" not in str([result["diff"], result["findings"], result.get("msg")])
    assert result["diff"]


def test_what_only_resembles_a_secret_is_not_hidden():
    values = {
        "args": ["--use-token", "--verbose", "-f", "/etc/counters.csv", "--insecure-token=false", "--bypass=cache"],
        "image": "registry.example:5000/driver:1@sha256:ab",
        "sandboxWorkloads": {"defaultWorkload": "vm-passthrough"},
        "env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "login", "key": "user"}}}],
        "licensingConfig": {"secretName": "licence", "token": ""},
        "text": "# the token comes from elsewhere\nimagePullSecrets: [registry]\nkey: team\nby: ops@example.com\n",
    }
    assert list(find_secrets(values)) == []


ESCAPERS = [json.dumps, lambda text: json.dumps(text, ensure_ascii=False), repr, ascii]


@given(st.text("\"'\\/\n\t\x07\x85<é😀nux0", max_size=60), st.lists(st.sampled_from(ESCAPERS), max_size=2))
def test_a_secret_is_found_however_it_was_escaped(middle, escapers):
    text = f"bad value (ZZZ{middle}ZZZ) here"
    for escape in escapers:
        text = escape(text)
    assert "bad value (<hidden>) here" in redact(text, {"token": f"ZZZ{middle}ZZZ"})


def test_secrets_that_overlap_are_hidden_whole():
    assert Secrets({"token": "abcdef"}, {"password": "defghi"}).redact(["abcdefghi!"]) == ["<hidden>!"]


@pytest.mark.parametrize("unit", ["-", "a", "a:", "://", "a:@", "-a ", "token=", 'token="', "\\", " ", "token: '"])
def test_a_megabyte_of_anything_is_searched_to_its_end(unit):
    """A search that took quadratic time would run for hours."""
    text = unit * (2**20 // len(unit)) + "\n--token=s3cret"
    assert redact(text, text).endswith("<hidden>")


def test_many_secrets_are_hidden_in_many_texts():
    secrets = Secrets({f"token{number}": f"s3cret-{number}" for number in range(50_000)})
    assert {secrets.redact(f"bad s3cret-{number}.") for number in range(50_000)} == {"bad <hidden>."}


@pytest.mark.parametrize(
    "values",
    [
        {"extraObjects": [{"kind": "Secret", "stringData": {"gridd.conf": "s3cret"}}]},
        {"env": [{"name": "NGC_KEY", "value": "s3cret"}]},
        {"env": [{"name": "HTTPS_PROXY", "value": "me:s3cret@proxy:3128"}]},
        {"args": ["--token=s3cret"]},
    ],
)
def test_secrets_in_other_places(values):
    harmless = {"tolerations": [{"key": "team"}], "image": "driver:1@sha256:ab", "url": "https://me@host"}
    assert ("s3cret" in str(redact(values, values)), redact(harmless, harmless)) == (False, harmless)


def test_redaction():
    values = {
        "env": [{"name": "API_KEY", "value": "abcdef"}, {"name": "PROXY", "value": "http://me:p4ss@proxy"}],
        "auth": {"password": 123456},
        "imagePullSecrets": ["registry"],
    }
    assert redact(values, values) == {
        "env": [{"name": "API_KEY", "value": "<hidden>"}, {"name": "PROXY", "value": "http://me:<hidden>@proxy"}],
        "auth": {"password": "<hidden>"},
        "imagePullSecrets": ["registry"],
    }
    assert redact("bad value abcdef", values) == "bad value <hidden>"
