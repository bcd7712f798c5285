# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)


class ModuleDocFragment:
    DOCUMENTATION = r"""
requirements:
  - Python 3.9 or later
  - kubernetes 24.2.0 or later, with PyYAML
notes:
  - The connection options are those of C(kubernetes.core), and each falls back to the variable C(K8S_AUTH_) plus its
    name or alias in capitals. Explicit credentials come first, then the option O(kubeconfig), the variable
    E(KUBECONFIG), C(~/.kube/config), and the pod's service account.
  - A kubeconfig gives the same cluster and identity as it gives kubectl.
  - Times are seconds, or durations such as V(20m).
# Written by `make generate` from here on. Edit plugins/module_utils/_config/option_rows/.
options:
  kubeconfig:
    description:
      - A kubeconfig, as a path or as a mapping. Several paths, separated by colons, are merged as
        kubectl merges them.
      - On a local connection the file is looked for as Ansible looks for files, and may be vaulted.
    type: raw
  context:
    description: The kubeconfig's context to use.
    type: str
  host:
    description: The API server's URL.
    type: str
  api_key:
    description: A bearer token.
    type: str
  username:
    description: The user, for basic authentication.
    type: str
  password:
    description: The password, for basic authentication.
    type: str
  validate_certs:
    description: Whether to verify the API server's certificate.
    type: bool
    aliases: [verify_ssl]
  ca_cert:
    description: The file of the CA that signed the API server's certificate.
    type: path
    aliases: [ssl_ca_cert]
  client_cert:
    description: The file of a client certificate.
    type: path
    aliases: [cert_file]
  client_key:
    description: The file of the client certificate's key.
    type: path
    aliases: [key_file]
  proxy:
    description:
      - The URL of a proxy. It overrides the kubeconfig's C(proxy-url), which overrides E(HTTPS_PROXY).
      - Running a command in a pod needs an C(http://) proxy. A C(socks5://) proxy needs the Python
        library PySocks.
    type: str
  no_proxy:
    description: Hosts, domains and networks that are reached without the proxy, separated by commas.
    type: str
  proxy_headers:
    description: Headers for the proxy.
    type: dict
    suboptions:
      proxy_basic_auth:
        description: V(user:password), sent as C(Proxy-Authorization).
        type: str
      basic_auth:
        description: V(user:password), sent as C(Authorization).
        type: str
      user_agent:
        description: The C(User-Agent) to send.
        type: str
  persist_config:
    description: Whether to write an C(auth-provider)'s refreshed tokens back to the kubeconfig.
    type: bool
  impersonate_user:
    description: The user to act as, in place of the kubeconfig's C(as).
    type: str
  impersonate_groups:
    description: The groups to act as, in place of the kubeconfig's C(as-groups).
    type: list
    elements: str
  request_timeout:
    description: The deadline of each request.
    type: str
    default: '30'
  cluster_id:
    description: Refuse any cluster but this one. The id is the UID of the C(kube-system) namespace.
    type: str
"""
