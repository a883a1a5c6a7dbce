"""The Helm chart on a real kube-apiserver, and the server that it renders. No pod is ever scheduled."""

import base64
import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import grpc
import pytest
import ray
import trustme
import yaml
from grpc_health.v1 import health_pb2, health_pb2_grpc

import aqml
from tests import support
from tests.network import run_in_network_namespace
from tests.ray_cluster import RayCluster
from tests.servers import Server, find_free_port

pytestmark = pytest.mark.slow
CHART = support.ROOT / "deploy" / "helm" / "aqml"
TLS_SECRET_VALUES = "--set", "tls.secretName=tls"
ALL_OPTION_VALUES = (
    "--set",
    ",".join(
        [
            *(
                "tls.behindProxy=true",
                "existingSecret=mine",
                "postgresql.externalSecret=db",
                "ibm.secretName=ibm",
            ),
            *(
                "ibm.labAllowance=600",
                "ibm.userAllowance=0",
                "server.devices={ibm:*}",
                "server.retentionDays=30",
                "server.revokeTokensBefore=2027-01-01T09:00:00Z",
            ),
        ]
    ),
)


def run_program(program, *arguments, **options):
    result = subprocess.run(
        [support.find_executable(program), *arguments], capture_output=True, text=True, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def render_chart(*values):
    documents = yaml.safe_load_all(run_program("helm", "template", "lab", CHART, *values))
    return {(manifest["kind"], manifest["metadata"]["name"]): manifest for manifest in documents if manifest}


def write_certificate(directory):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(directory / "ca.crt")
    certificate.cert_chain_pems[0].write_to_path(directory / "tls.crt")
    certificate.private_key_pem.write_to_path(directory / "tls.key")


@pytest.fixture
def kubeconfig(tmp_path):
    write_certificate(tmp_path)
    (tmp_path / "tokens").write_text("secret,admin,1,system:masters\n")
    client_url, peer_url, port = (
        f"http://127.0.0.1:{find_free_port()}",
        f"http://127.0.0.1:{find_free_port()}",
        find_free_port(),
    )
    etcd_flags = [
        f"--data-dir={tmp_path}/etcd",
        f"--listen-client-urls={client_url}",
        f"--advertise-client-urls={client_url}",
    ]
    apiserver_flags = [
        *(f"--etcd-servers={client_url}", f"--secure-port={port}", "--bind-address=127.0.0.1"),
        *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--token-auth-file=tokens"),
        *("--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key", "--service-account-issuer=test"),
        *("--service-account-key-file=tls.crt", "--service-account-signing-key-file=tls.key"),
    ]
    config = {
        "clusters": [
            {
                "name": "c",
                "cluster": {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.crt"},
            }
        ],
        "users": [{"name": "u", "user": {"token": "secret"}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    }
    (path := tmp_path / "kubeconfig").write_text(json.dumps(config))
    path.chmod(0o600)
    with contextlib.ExitStack() as stack:
        for name, flags in (
            ("etcd", [*etcd_flags, f"--listen-peer-urls={peer_url}"]),
            ("kube-apiserver", apiserver_flags),
        ):
            process = subprocess.Popen(
                [support.find_executable(name), *flags], cwd=tmp_path, stderr=subprocess.DEVNULL
            )
            stack.enter_context(process)
            stack.callback(process.kill)
        readiness_command = [
            support.find_executable("kubectl"),
            f"--kubeconfig={path}",
            f"--cache-dir={tmp_path}/cache",
            "get",
            "--raw=/readyz",
        ]
        support.wait_until(lambda: not subprocess.run(readiness_command, capture_output=True).returncode)
        yield os.environ | {"KUBECONFIG": str(path), "HOME": str(tmp_path)}


@pytest.mark.parametrize("values", [TLS_SECRET_VALUES, ALL_OPTION_VALUES])
def test_the_chart_passes_helm_lint(values):
    assert "0 chart(s) failed" in run_program("helm", "lint", "--strict", CHART, *values)


def test_the_chart_requires_tls_and_gives_the_ibm_key_only_to_the_server():
    with pytest.raises(AssertionError, match=r"Set tls\.secretName"):
        render_chart()
    objects = render_chart(*ALL_OPTION_VALUES)
    assert [key for key, manifest in objects.items() if "AQML_IBM_KEY" in str(manifest)] == [
        ("Deployment", "lab")
    ]
    [container] = objects["Deployment", "lab"]["spec"]["template"]["spec"]["containers"]
    assert {"--user-allowance=0", "--revoke-tokens-before=2027-01-01T09:00:00Z"} <= set(container["args"])
    assert objects["RayCluster", "lab-ray"]["spec"]["rayVersion"] == ray.__version__


def test_kubernetes_accepts_the_chart_and_an_upgrade_keeps_its_secrets(kubeconfig, tmp_path):
    schema = support.ROOT.parent / "shared" / "data" / "kuberay" / "ray.io_rayclusters.yaml"
    if not schema.exists():
        pytest.skip("KubeRay's schema is not beside the checkout")

    def run_kubectl(*arguments, **options):
        return run_program("kubectl", *arguments, env=kubeconfig, **options)

    run_kubectl("create", "-f", schema)
    support.wait_until(lambda: "ray.io/v1" in run_kubectl("api-versions"))
    run_kubectl("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
    secrets = []
    for _ in range(2):
        assert "Warning" not in run_program(
            "helm", "upgrade", "--install", "lab", CHART, *TLS_SECRET_VALUES, env=kubeconfig
        )
        secrets.append(run_kubectl("get", "secret", "lab", "-o=jsonpath={.data}"))
    assert secrets[0] == secrets[1]
    objects = render_chart(*ALL_OPTION_VALUES)
    cluster = objects["RayCluster", "lab-ray"]["spec"]
    pods = [
        workload["template"]
        for workload in (
            objects["Deployment", "lab"]["spec"],
            cluster["headGroupSpec"],
            *cluster["workerGroupSpecs"],
        )
    ]
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"pod{index}"}, "spec": pod["spec"]}
        for index, pod in enumerate(pods)
    ]
    manifests = yaml.safe_dump_all([*objects.values(), *pods])
    run_kubectl("create", "namespace", "other")
    run_kubectl("label", "namespace", "other", "pod-security.kubernetes.io/enforce=restricted")
    run_kubectl("create", "serviceaccount", "default", "-n", "other")
    run_kubectl("create", "-n", "other", "--validate=strict", "-f", "-", input=manifests)


@run_in_network_namespace
def test_the_rendered_command_and_environment_serve_a_search(postgres, tmp_path, monkeypatch):
    """Only the pod's hosts, ports and mounts are replaced."""
    objects = render_chart(*TLS_SECRET_VALUES, "--set", "ray.workers.maxReplicas=1,ray.workers.cpus=1")
    [container] = objects["Deployment", "lab"]["spec"]["template"]["spec"]["containers"]
    secret = {
        name: base64.b64decode(value).decode() for name, value in objects["Secret", "lab"]["data"].items()
    }
    write_certificate(tmp_path)
    server, health = Server(tmp_path), f"127.0.0.1:{find_free_port()}"
    with RayCluster(hidden_directory=tmp_path / "data", token=secret["auth_token"]) as cluster:
        cluster.add_node(1)
        substitutions = {
            "0.0.0.0:50051": server.address,
            f"0.0.0.0:{container['readinessProbe']['grpc']['port']}": health,
            "0.0.0.0:9090": f"127.0.0.1:{find_free_port()}",
            "=/data/": f"={tmp_path}/data/",
            "=/tls/": f"={tmp_path}/",
            "lab-ray-head-svc:6379": cluster.address,
            "postgresql://aqml@lab-postgres:5432/aqml": postgres.create_database(),
        }

        def substitute_addresses(text):
            return next((text.replace(old, new) for old, new in substitutions.items() if old in text), text)

        program = shutil.which(container["command"][0], path=Path(sys.executable).parent)
        server.command = [program, *container["command"][1:], *map(substitute_addresses, container["args"])]
        server.environment = {
            entry["name"]: substitute_addresses(entry["value"])
            if "value" in entry
            else secret[entry["valueFrom"]["secretKeyRef"]["key"]]
            for entry in container["env"]
        }
        with server, grpc.insecure_channel(health) as probe:
            response = health_pb2_grpc.HealthStub(probe).Check(health_pb2.HealthCheckRequest())
            assert response.status == response.SERVING
            liveness = health_pb2.HealthCheckRequest(service=container["livenessProbe"]["grpc"]["service"])
            assert health_pb2_grpc.HealthStub(probe).Check(liveness).status == response.SERVING
            with pytest.raises(aqml.ServerUnavailableError):
                server.create_client(secret["admin-token"]).jobs()
            monkeypatch.setenv("AQML_HOME", str(tmp_path / "laptop"))
            support.run_cli(
                "login",
                server.address,
                "--ca-cert",
                tmp_path / "ca.crt",
                input=secret["admin-token"],
                check=True,
            )
            assert aqml.find_model(*support.load_iris(), n_trials=3).test_score > 0.8
            assert server.read_log_events("job ended")


def test_the_compose_file_is_valid():
    compose = ["--file", support.ROOT / "deploy" / "compose.yaml", "config", "--format=json"]
    services = json.loads(
        run_program("docker-compose", *compose, env=os.environ | {"AQML_DATABASE_PASSWORD": "x"})
    )["services"]
    assert "ports" not in services["postgres"]
    help_text = support.run_cli("serve", "--help").stdout
    assert all(flag.partition("=")[0] in help_text for flag in services["server"]["command"][2:])
