"""List every outside program that mlyard runs, with its version and where to get it."""

from mlyard.model.images import JOBSET_VERSION, KEDA_VERSION, KUEUE_VERSION
from mlyard.tools.go_modules import GoModule, Patch
from mlyard.tools.sources import ARCH, OS, Conda, Debian, Release
from mlyard.tools.tool import Tool

_PULUMI = "3.277.0"
# In 4.25 a create adopts what an interrupted `up` left. From 4.29 that needs `upsertExistingObjects`.
_PROVIDER = "4.25.0"
_KUBERNETES = "1.34.3"
_ETCD = "3.6.17"


def _github(repository: str, version: str, file: str, checksums: str | None = None) -> Release:
    release = f"https://github.com/{repository}/releases/download/v{version}"
    file = file.replace("VERSION", version)
    return Release(f"{release}/{file}", f"{release}/{(checksums or '{file}.sha256').format(file=file)}")


def _held_at(versions: dict[str, str]) -> list[str]:
    return [f"replace {name} => {name} v{version}" for name, version in versions.items()]


_KUBERNETES_LIBRARIES = ("api", "apiextensions-apiserver", "apimachinery", "apiserver", "client-go", "component-base")
# Kubernetes' libraries are most of the code of Kueue, JobSet and the provider. On one version, they are compiled once.
_ON_KUEUES_LIBRARIES = [
    f"require sigs.k8s.io/jobset v{JOBSET_VERSION}",
    f"require sigs.k8s.io/kueue v{KUEUE_VERSION}",
    *_held_at({f"k8s.io/{name}": "0.35.3" for name in (*_KUBERNETES_LIBRARIES, "cli-runtime", "kubectl")}),
    *_held_at({"sigs.k8s.io/controller-runtime": "0.23.3"}),
]

_KUBERNETES_RELEASE = Release(f"https://dl.k8s.io/release/v{_KUBERNETES}/bin/{OS}/{ARCH}/{{program}}")
_PULUMI_MODULE = "github.com/pulumi/pulumi/pkg/v3"
_PULUMI_SDK = "github.com/pulumi/pulumi/sdk/v3"
_PROVIDER_MODULE = "github.com/pulumi/pulumi-kubernetes/provider/v4"
_PROVIDER_SDK = "github.com/pulumi/pulumi-kubernetes/sdk/v4"

_PROVIDER_GO_MOD = [
    f"require {_PROVIDER_MODULE} v4.0.0-20260115033456-f47bc2d6f199",
    f"require {_PROVIDER_SDK} v4.24.0",
    *_held_at({_PROVIDER_SDK: "4.22.2"}),
    *_ON_KUEUES_LIBRARIES,
]
# The provider's own main package embeds a generated schema that its Go module lacks. Only SDK generators read it.
_PROVIDER_MAIN = f"""package main

import (
	"{_PROVIDER_MODULE}/pkg/provider"
	"{_PROVIDER_MODULE}/pkg/version"
)

func main() {{ provider.Serve("kubernetes", version.Version, []byte("{{}}"), nil) }}
"""

PULUMI = Tool(
    "pulumi",
    _PULUMI,
    ("pulumi",),
    (
        _github(
            "pulumi/pulumi",
            _PULUMI,
            f"pulumi-vVERSION-{OS}-{ARCH.replace('amd64', 'x64')}.tar.gz",
            f"pulumi-{_PULUMI}-checksums.txt",
        ),
        GoModule(
            f"{_PULUMI_MODULE}/cmd/pulumi",
            f"require {_PULUMI_MODULE} v{_PULUMI}\nrequire {_PULUMI_SDK} v{_PULUMI}",
            # This leaves out a faster route to Google's storage from within its cloud, which is a tenth of the code.
            flags=("-tags=disable_grpc_modules",),
            ldflags=f"-X {_PULUMI_SDK}/go/common/version.Version={_PULUMI}",
            patches=(
                Patch(_PULUMI_MODULE, "cmd/pulumi/cloud", "no_api_command.go", kept=("envelope.go", "resolve.go")),
            ),
            copies={"python-exec": (_PULUMI_SDK, "python/cmd/pulumi-language-python-exec")},
            # Pulumi's Python host comes only with its release, so a build from source gets ours.
            scripts={
                "pulumi-language-python": 'exec "${PULUMI_PYTHON_CMD:-python3}" -P -m mlyard.infra.language_host '
                '"$(dirname "$0")/../python-exec" "$@"'
            },
        ),
    ),
    on_machine=r"^v?3\.(259|2[6-9]\d|[3-9]\d\d)\.",
    version_arguments=("version",),
)
KUBERNETES_PROVIDER = Tool(
    "pulumi-kubernetes",
    _PROVIDER,
    ("pulumi-resource-kubernetes",),
    (
        _github(
            "pulumi/pulumi-kubernetes",
            _PROVIDER,
            f"pulumi-resource-kubernetes-vVERSION-{OS}-{ARCH}.tar.gz",
            f"pulumi-kubernetes_{_PROVIDER}_checksums.txt",
        ),
        GoModule(
            ".",
            "\n".join(_PROVIDER_GO_MOD),
            ldflags=f"-X {_PROVIDER_MODULE}/pkg/version.Version={_PROVIDER}",
            main_go=_PROVIDER_MAIN,
            patches=(Patch(_PROVIDER_SDK, "go/kubernetes/yaml/v2", "any_kind.go"),),
        ),
    ),
    on_machine=None,
)
KUBECTL = Tool(
    "kubectl",
    _KUBERNETES,
    ("kubectl",),
    (_KUBERNETES_RELEASE, Conda((f"kubernetes-client={_KUBERNETES}",), unused=("kubectl-convert",))),
    on_machine=r"v1\.3[3-9]\.",
    version_arguments=("version", "--client"),
)
CRANE = Tool(
    "crane",
    "0.21.6",
    ("crane",),
    (
        _github(
            "google/go-containerregistry",
            "0.21.6",
            f"go-containerregistry_{OS.title()}_{ARCH.replace('amd64', 'x86_64')}.tar.gz",
            "checksums.txt",
        ),
        Conda(("crane>=0.20",)),
    ),
    on_machine=r"0\.[2-9]\d\.",
    version_arguments=("version",),
)

# Only the sandbox needs the rest.

KUBERNETES = Tool(
    "kubernetes",
    _KUBERNETES,
    ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy", "kubeadm"),
    (
        _KUBERNETES_RELEASE,
        Conda((f"kubernetes-server={_KUBERNETES}", f"kubernetes-node={_KUBERNETES}"), unused=("kube-aggregator",)),
    ),
    on_machine=r"v1\.34\.",
)
ETCD = Tool(
    "etcd",
    _ETCD,
    ("etcd",),
    (
        _github("etcd-io/etcd", _ETCD, f"etcd-vVERSION-linux-{ARCH}.tar.gz", "SHA256SUMS"),
        GoModule("go.etcd.io/etcd/server/v3", f"require go.etcd.io/etcd/server/v3 v{_ETCD}"),
    ),
    # Streaming watches fail on the 3.4 that Debian and conda-forge have.
    on_machine=r"etcd Version: 3\.[6-9]\.",
)
COREDNS = Tool(
    "coredns",
    "1",
    ("coredns",),
    (_github("coredns/coredns", "1.12.1", f"coredns_VERSION_linux_{ARCH}.tgz"), Conda(("coredns>=1.8.4",))),
)
RUNC = Tool(
    "runc",
    "1",
    ("runc",),
    (_github("opencontainers/runc", "1.4.1", f"runc.{ARCH}", "runc.sha256sum"), Conda(("runc>=1.4",))),
    on_machine=r"runc version 1\.[1-9]",
)
CONTAINERD = Tool(
    "containerd",
    "1",
    ("containerd", "containerd-shim-runc-v2"),
    (
        _github("containerd/containerd", "1.7.28", f"containerd-VERSION-linux-{ARCH}.tar.gz", "{file}.sha256sum"),
        Debian(("containerd",), unused=("ctr", "containerd-shim", "containerd-shim-runc-v1", "runc")),
    ),
    # Version 2 configures registry mirrors and CNI differently.
    on_machine=r" v?1\.[67]\.",
)
CNI = Tool(
    "cni-plugins",
    "1",
    ("bridge", "host-local", "loopback", "portmap"),
    (
        _github("containernetworking/plugins", "1.7.1", f"cni-plugins-linux-{ARCH}-vVERSION.tgz"),
        Debian(("containernetworking-plugins",)),
    ),
    # The `bridge` on PATH is iproute2's.
    on_machine=None,
)
REGISTRY = Tool(
    "registry",
    "2",
    ("registry",),
    (
        _github("distribution/distribution", "2.8.3", f"registry_VERSION_linux_{ARCH}.tar.gz"),
        Debian(("docker-registry",), called={"registry": "docker-registry"}),
    ),
    on_machine="distribution",
)
_IPTABLES = ("iptables", "iptables-save", "iptables-restore")
IPTABLES = Tool(
    "iptables",
    "1",
    _IPTABLES,
    (Debian(("iptables",), called={name: name.replace("iptables", "iptables-nft") for name in _IPTABLES}),),
)
IPROUTE = Tool("iproute2", "6", ("ip",), (Debian(("iproute2",)),))
SLIRP4NETNS = Tool(
    "slirp4netns",
    "1",
    ("slirp4netns",),
    (Debian(("slirp4netns",)), Conda(("slirp4netns>=1.1.8",))),
    on_machine=r"slirp4netns version 1\.[1-9]",
)
# From Debian 13 the client is a package of its own. It builds without docker-buildx, and finds no unpacked plugin.
DOCKER = Tool(
    "docker",
    "20",
    ("dockerd", "docker"),
    (Debian(("docker.io",), where_listed=("docker-cli",), unused=("containerd*", "ctr", "runc", "dnet", "ovrouter")),),
)
MMDEBSTRAP = Tool("mmdebstrap", "1", ("mmdebstrap",), (Debian(("mmdebstrap", "debian-archive-keyring")),))


def _add_on(name: str, version: str, command: str = "") -> Tool:
    module = f"sigs.k8s.io/{name}"
    source = GoModule(module + command, "\n".join(_ON_KUEUES_LIBRARIES), copies={"chart": (module, f"charts/{name}")})
    return Tool(name, version, ("manager",), (source,), on_machine=None)


JOBSET = _add_on("jobset", JOBSET_VERSION)
KUEUE = _add_on("kueue", KUEUE_VERSION, "/cmd/kueue")

_KEDA = "github.com/kedacore/keda/v2"
_KEDA_CHARTS = "github.com/kedacore/charts"
# Go ignores the `replace` lines of a module that is only required, and KEDA does not compile without these.
_KEDA_REPLACES = {
    "github.com/google/cel-go": "0.26.0",
    "github.com/prometheus/client_golang": "1.23.2",
    "github.com/prometheus/client_model": "0.6.2",
    "github.com/prometheus/common": "0.66.1",
    "github.com/prometheus/prometheus": "0.304.2",
    "k8s.io/kube-openapi": "0.0.0-20250910181357-589584f1c912",
    "sigs.k8s.io/controller-runtime": "0.23.3",
    **{f"k8s.io/{name}": "0.35.5" for name in (*_KUBERNETES_LIBRARIES, "metrics")},
}


def _keda(program: str, command: str) -> Tool:
    lines = [f"require {_KEDA} v{KEDA_VERSION}"]
    lines.append(f"require {_KEDA_CHARTS} v2.20.3-0.20260903105638-fe065f4d8938+incompatible")
    lines += _held_at(_KEDA_REPLACES)
    source = GoModule(f"{_KEDA}/cmd/{command}", "\n".join(lines), copies={"chart": (_KEDA_CHARTS, "keda")})
    return Tool(program, KEDA_VERSION, (program,), (source,), on_machine=None)


KEDA = _keda("keda", "operator")
KEDA_ADAPTER = _keda("keda-adapter", "adapter")

FOR_THE_ENGINE = (PULUMI, KUBERNETES_PROVIDER, KUBECTL, CRANE)
FOR_THE_SANDBOX = (KUBERNETES, ETCD, COREDNS, RUNC, CONTAINERD, REGISTRY, IPTABLES, IPROUTE)
