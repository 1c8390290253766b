"""The manifests, put to a real Kubernetes API server. There is no node, so no pod runs."""

import subprocess
from contextlib import ExitStack

import pytest

from tests.pipeline.deploy.files import DEPLOY, tool
from tests.support import eventually, free_port


@pytest.fixture
def kubectl(tmp_path):
    etcd, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    key, tokens = tmp_path / "accounts.key", tmp_path / "tokens.csv"
    subprocess.run([tool("openssl"), "genrsa", "-out", key, "2048"], check=True)
    tokens.write_text("secret,tester,1,system:masters\n")
    servers = {
        "etcd": {
            "data-dir": tmp_path / "etcd",
            "listen-client-urls": etcd,
            "advertise-client-urls": etcd,
            "listen-peer-urls": peer,
        },
        "kube-apiserver": {
            "etcd-servers": etcd,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": port,
            "cert-dir": tmp_path,
            "token-auth-file": tokens,
            "service-account-issuer": "test",
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
        },
    }
    client = [
        tool("kubectl"),
        "--kubeconfig=/dev/null",
        f"--server=https://127.0.0.1:{port}",
        "--token=secret",
    ]
    client += [f"--certificate-authority={tmp_path}/apiserver.crt", f"--cache-dir={tmp_path}/cache"]

    def run(*arguments, **options):
        return subprocess.run([*client, *arguments], capture_output=True, text=True, **options)

    with ExitStack() as stack:
        for name, flags in servers.items():
            command = [tool(name), *(f"--{flag}={value}" for flag, value in flags.items())]
            stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
        eventually(lambda: run("get", "--raw=/readyz").returncode == 0)
        yield run


@pytest.mark.soak
def test_an_api_server_accepts_the_manifests_under_the_restricted_security_level(kubectl):
    levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
    eventually(lambda: kubectl("label", "namespace", "default", *levels).returncode == 0)
    apply = "apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f"
    as_root = (DEPLOY / "kubernetes/score.yaml").read_text().replace("runAsNonRoot: true", "runAsUser: 0")
    assert eventually(lambda: "would violate PodSecurity" in kubectl(*apply, "-", input=as_root).stderr)
    done = kubectl(*apply, DEPLOY / "kubernetes")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("(server dry run)") == 7
