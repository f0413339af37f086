"""The client against a server whose certificates have no key identifiers, as on older EKS clusters."""

import http.server
import ssl
import subprocess
import threading

import pytest
import urllib3
import yaml

from mlyard.cluster.api import Api, UnreachableError

EXTENSIONS = """
[req]
distinguished_name = name
[name]
[authority]
basicConstraints = critical, CA:TRUE
subjectKeyIdentifier = none
authorityKeyIdentifier = none
[server]
subjectAltName = IP:127.0.0.1
subjectKeyIdentifier = none
authorityKeyIdentifier = none
"""


@pytest.fixture
def strict_by_default(monkeypatch):
    """Give urllib3 the default that it has from Python 3.13, on any Python."""
    create = urllib3.util.create_urllib3_context

    def strict(**options):
        return create(**options, verify_flags=ssl.VERIFY_X509_STRICT)

    for module in (urllib3.util, urllib3.connection):
        monkeypatch.setattr(module, "create_urllib3_context", strict)


class Version(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(200)
        self.send_header("Content-Length", "20")
        self.end_headers()
        self.wfile.write(b'{"gitVersion": "v1"}')


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
@pytest.mark.usefixtures("strict_by_default")
def test_such_a_cluster_answers_and_is_still_verified(tmp_path):
    def certificate(name, section, *signer):
        options = f"req -x509 -config config -extensions {section} -newkey rsa:2048 -nodes -subj /CN={name}"
        command = ["openssl", *options.split(), "-keyout", f"{name}.key", "-out", name, *signer]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    def connected(**cluster):
        cluster["server"] = f"https://127.0.0.1:{server.server_port}"
        cluster = {key.replace("_", "-"): value for key, value in cluster.items()}
        config = {"clusters": [{"name": "a", "cluster": cluster}], "current-context": "a"}
        config["contexts"] = [{"name": "a", "context": {"cluster": "a"}}]
        (tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
        return Api("a", str(tmp_path / "kubeconfig"))

    def version(**cluster):
        return connected(**cluster).version()

    (tmp_path / "config").write_text(EXTENSIONS)
    certificate("ours", "authority")
    certificate("theirs", "authority")
    certificate("server", "server", "-CA", "ours", "-CAkey", "ours.key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server", tmp_path / "server.key")
    with http.server.HTTPServer(("127.0.0.1", 0), Version) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        assert version(certificate_authority="ours") == version(insecure_skip_tls_verify=True) == "v1"
        with pytest.raises(UnreachableError, match="certificate verify failed"):
            version(certificate_authority="theirs")
        with pytest.raises(UnreachableError, match="mismatch"):
            version(certificate_authority="ours", tls_server_name="other.example.com")
        # Loading the authority for each connection crashes OpenSSL when two threads connect at once.
        api = connected(certificate_authority="ours")
        (tmp_path / "ours").unlink()
        assert api.version() == "v1"
        server.shutdown()
