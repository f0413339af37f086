"""Call the Kubernetes API with plain dictionaries.

The official client supplies the connection and every way of logging in. Its typed models are passed over, because
building them takes longer than the requests do.
"""

import json
import logging
import os
import re
import ssl
import time
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from typing import Any

import urllib3
import yaml
from kubernetes.client.api_client import ApiClient
from kubernetes.client.configuration import Configuration
from kubernetes.client.exceptions import ApiException
from kubernetes.config import config_exception, incluster_config, kube_config

from mlyard.api import Labels, Object, resources
from mlyard.errors import MlyardError

_API_VERSIONS = {
    kind: api_version
    for api_version, kinds in {
        "v1": "ConfigMap Event Namespace Node PersistentVolume PersistentVolumeClaim Pod PodTemplate Secret Service "
        "ResourceQuota ServiceAccount",
        "apps/v1": "DaemonSet Deployment ReplicaSet",
        "batch/v1": "Job",
        "policy/v1": "PodDisruptionBudget",
        "coordination.k8s.io/v1": "Lease",
        "admissionregistration.k8s.io/v1": "ValidatingWebhookConfiguration",
        "apiextensions.k8s.io/v1": "CustomResourceDefinition",
        "networking.k8s.io/v1": "Ingress NetworkPolicy",
        "authentication.k8s.io/v1": "SelfSubjectReview",
        "authorization.k8s.io/v1": "SelfSubjectAccessReview",
        "rbac.authorization.k8s.io/v1": "ClusterRole ClusterRoleBinding Role RoleBinding",
        "storage.k8s.io/v1": "StorageClass",
        "node.k8s.io/v1": "RuntimeClass",
        "karpenter.sh/v1": "NodePool",
        "karpenter.k8s.aws/v1": "EC2NodeClass",
        resources.API_VERSION: "Experiment Pool Run Submission Trial",
        resources.KUEUE_API_VERSION: "ClusterQueue LocalQueue ResourceFlavor Workload",
        resources.JOBSET_API_VERSION: "JobSet",
        resources.KEDA_API_VERSION: "ScaledObject",
        "apiregistration.k8s.io/v1": "APIService",
    }.items()
    for kind in kinds.split()
}
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_CONNECT_SECONDS, _READ_SECONDS, _READ_LOG_SECONDS = 5, 60, 10
_PAGE_SIZE = 500
_TRIES_WHEN_THROTTLED, _LONGEST_RETRY_AFTER = 6, 10
# A watch that a load balancer drops in silence would otherwise never be renewed.
_WATCH_SECONDS = 300
# A Job's `successPolicy` is on by default from here.
_OLDEST_KUBERNETES, _TESTED_KUBERNETES = (1, 31), "1.34"

# Its retry warnings would only repeat the error that follows them.
logging.getLogger("urllib3").setLevel(logging.ERROR)


class UnreachableError(MlyardError):
    """The cluster does not answer, or the kubeconfig does not say how to reach it."""


class ApiError(MlyardError):
    """The API server refused a request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_denied(self) -> bool:
        """Whether the login lacks the right. Admission also answers 403, to a request that nobody may make."""
        return self.status == HTTPStatus.FORBIDDEN and bool(re.search(r" cannot \w+ resource ", str(self)))


def kube_contexts(kubeconfig: str | None = None) -> dict[str, Object]:
    """Return the contexts of a kubeconfig, by default the user's."""
    try:
        merged = kube_config.KubeConfigMerger(_kubeconfig(kubeconfig)).config
    except (config_exception.ConfigException, yaml.YAMLError, OSError) as error:
        raise UnreachableError(f"The kubeconfig cannot be read: {str(error).splitlines()[0]}") from None
    contexts = (merged and merged.value.get("contexts")) or []
    return {each["name"]: each["context"].value for each in contexts}


def _kubeconfig(given: str | None) -> str:
    return given or os.environ.get("KUBECONFIG") or "~/.kube/config"


def _tls_context(configuration: Configuration) -> ssl.SSLContext:
    """Verify as kubectl does. From Python 3.13 the default also wants key identifiers, which older EKS clusters lack.

    See https://github.com/kubernetes-client/python/issues/2394.
    """
    context = urllib3.util.create_urllib3_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    try:
        context.load_verify_locations(configuration.ssl_ca_cert)
        if configuration.cert_file:
            context.load_cert_chain(configuration.cert_file, configuration.key_file)
    except OSError as error:
        raise UnreachableError(f"The kubeconfig's certificates cannot be read: {error}") from None
    return context


class Api:
    def __init__(self, context: str | None, kubeconfig: str | None = None, *, timeout: int = _READ_SECONDS) -> None:
        """Connect to a named context or, given None, to the cluster that this pod runs in."""
        self.context, self._timeout = context, timeout
        configuration = Configuration()
        # urllib3 would repeat a throttled request only for some methods, so `_request` does it for all.
        configuration.retries = urllib3.Retry(2, respect_retry_after_header=False)
        configuration.connection_pool_maxsize = 48
        if context is None:
            incluster_config.load_incluster_config(configuration)
        elif context not in (known := kube_contexts(kubeconfig)):
            raise UnreachableError(f"The kubeconfig has no context {context!r}. It has: {', '.join(known) or 'none'}.")
        else:
            try:
                kube_config.load_kube_config(_kubeconfig(kubeconfig), context, configuration, persist_config=False)
            except config_exception.ConfigException as error:
                raise UnreachableError(f"The context {context!r} cannot be used: {error}") from None
        if urllib3.util.parse_url(configuration.host).host in ("127.0.0.1", "localhost"):
            # Unlike kubectl, the client would send even these through HTTPS_PROXY.
            configuration.proxy = None
        self._client = ApiClient(configuration)
        if configuration.verify_ssl and configuration.ssl_ca_cert:
            # The client has no setting for a context. Given the files too, urllib3 would load them into it for each
            # connection, and OpenSSL crashes if another thread is connecting meanwhile.
            options = self._client.rest_client.pool_manager.connection_pool_kw
            options.update(ssl_context=_tls_context(configuration), ca_certs=None, cert_file=None, key_file=None)

    def version(self) -> str:
        return str(self._json("GET", "/version")["gitVersion"])

    def supported_version(self) -> str:
        """Return the version, or raise if mlyard cannot work on it."""
        version = self.version()
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_KUBERNETES:
            oldest = ".".join(map(str, _OLDEST_KUBERNETES))
            needs = f"mlyard needs {oldest} or later, and is tested on {_TESTED_KUBERNETES} only"
            raise MlyardError(
                f"The cluster of context {self.context!r} runs Kubernetes {version}; {needs}. Upgrade it."
            )
        return version

    def get(self, kind: str, name: str, namespace: str | None = None) -> Object | None:
        return self._json("GET", _path(kind, namespace, name), allow=HTTPStatus.NOT_FOUND) or None

    def list(
        self,
        kind: str,
        namespace: str | None = None,
        labels: Labels = None,
        *,
        metadata_only: bool = False,
        fields: str = "",
    ) -> list[Object]:
        """Return the objects that have all these labels. A kind that is not installed has none."""
        try:
            pages = self.pages(kind, namespace, selector(labels), metadata_only=metadata_only, fields=fields)
            return [obj for page in pages for obj in page["items"]]
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return []

    def pages(
        self,
        kind: str,
        namespace: str | None = None,
        labels: str = "",
        *,
        metadata_only: bool = False,
        fields: str = "",
    ) -> Iterator[Object]:
        """Yield a list page by page. Unlike `list`, this raises for a kind that is not being served."""
        query = {"limit": str(_PAGE_SIZE), "labelSelector": labels, "fieldSelector": fields}
        headers = {"Accept": _METADATA_ONLY} if metadata_only else {}
        while True:
            page = self._json("GET", _path(kind, namespace), query=query, headers=headers)
            yield page | {"items": [item | {"kind": kind} for item in page.get("items") or []]}
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    def watch(self, kind: str, labels: str, since: str) -> Iterator[tuple[str, Object]]:
        """Yield each change after the resource version `since` with its type, until the server ends the watch."""
        query = {"watch": "true", "allowWatchBookmarks": "true", "labelSelector": labels, "resourceVersion": since}
        query["timeoutSeconds"] = str(_WATCH_SECONDS)
        response = self._request("GET", _path(kind, None), query=query, read_seconds=_WATCH_SECONDS + 30)
        for line in _lines(response, f"The watch of {kind}"):
            event = json.loads(line)
            if event["type"] == "ERROR":
                raise ApiError(event["object"]["code"], event["object"]["message"])
            yield event["type"], event["object"]

    def create(self, obj: Object, *, dry_run: bool = False, exist_ok: bool = False) -> Object:
        obj = {"apiVersion": _API_VERSIONS[obj["kind"]], **obj}
        query = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        path = _path(obj["kind"], obj["metadata"].get("namespace"))
        return self._json("POST", path, query=query, body=obj, allow=HTTPStatus.CONFLICT if exist_ok else None)

    def patch(self, obj: Object, changes: Object, subresource: str = "", *, dry_run: bool = False) -> Object:
        """Apply a JSON merge patch."""
        headers = {"Content-Type": "application/merge-patch+json"}
        path, query = f"{_path_of(obj)}/{subresource}".rstrip("/"), {"dryRun": "All"} if dry_run else {}
        return self._json("PATCH", path, query=query, headers=headers, body=changes)

    def apply(self, obj: Object, manager: str) -> Object:
        """Apply on the server, taking the fields from whoever has them."""
        obj = {"apiVersion": _API_VERSIONS[obj["kind"]], **obj}
        headers, query = {"Content-Type": "application/apply-patch+yaml"}, {"fieldManager": manager, "force": "true"}
        return self._json("PATCH", _path_of(obj), query=query, headers=headers, body=obj)

    def replace(self, obj: Object, subresource: str = "") -> Object:
        path = f"{_path_of(obj)}/{subresource}".rstrip("/")
        return self._json("PUT", path, body={"apiVersion": _API_VERSIONS[obj["kind"]], **obj})

    def delete(self, obj: Object, **options: Any) -> None:
        self._json("DELETE", _path_of(obj), body=options, allow=HTTPStatus.NOT_FOUND)

    def log(self, pod: Object, **query: str) -> Iterator[str]:
        """Yield the lines of a pod's log as they arrive."""
        patience = None if query.get("follow") == "true" else _READ_LOG_SECONDS
        response = self._request("GET", f"{_path_of(pod)}/log", query=query, read_seconds=patience)
        for line in _lines(response, f"The log of {pod['metadata']['name']}"):
            yield line.decode(errors="replace").rstrip("\n")

    def _json(self, method: str, path: str, *, allow: int | None = None, **options: Any) -> Object:
        try:
            result: Object = json.loads(self._request(method, path, read_seconds=self._timeout, **options).data)
        except ApiError as error:
            if error.status != allow:
                raise
            return {}
        except urllib3.exceptions.HTTPError as error:
            raise UnreachableError(f"The cluster's answer broke off: {error}") from None
        return result

    def _request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        body: Object | None = None,
        read_seconds: int | None,
    ) -> Any:
        sent = {"Content-Type": "application/json", **(headers or {})}
        given = {key: value for key, value in (query or {}).items() if value}
        _, url, sent, _, _ = self._client.param_serialize(
            method, path, query_params=given, header_params=sent, auth_settings=["BearerToken"]
        )
        for tries_left in reversed(range(_TRIES_WHEN_THROTTLED)):
            try:
                timeouts = (_CONNECT_SECONDS, read_seconds)
                response = self._client.call_api(method, url, sent, body, _request_timeout=timeouts).response
            except (urllib3.exceptions.HTTPError, ApiException) as error:
                reason = getattr(error, "reason", error)
                raise UnreachableError(f"The cluster of context {self.context!r} does not answer: {reason}") from None
            if response.status != HTTPStatus.TOO_MANY_REQUESTS or not tries_left:
                break
            response.drain_conn()
            time.sleep(min(urllib3.Retry().get_retry_after(response) or 1, _LONGEST_RETRY_AFTER))
        if response.status >= HTTPStatus.BAD_REQUEST:
            text = response.data.decode(errors="replace")
            raise ApiError(response.status, json.loads(text).get("message", text) if text[:1] == "{" else text.strip())
        return response


def selector(labels: Labels) -> str:
    return ",".join(f"{key}={value}" for key, value in (labels or {}).items())


def _lines(response: Any, what: str) -> Iterator[bytes]:
    try:
        yield from response
    except urllib3.exceptions.HTTPError as error:
        raise UnreachableError(f"{what} broke off: {error}") from None
    finally:
        # A reader that stops early leaves data on the connection, so it cannot be used again.
        response.close()
        response.release_conn()


def _path(kind: str, namespace: str | None, name: str | None = None) -> str:
    api_version = _API_VERSIONS[kind]
    plural = re.sub("y$", "ie", kind.lower()) + ("es" if kind.endswith("s") else "s")
    root = "api" if api_version == "v1" else "apis"
    parts = [root, api_version, namespace and f"namespaces/{namespace}", plural, name]
    return "/" + "/".join(part for part in parts if part)


def _path_of(obj: Object) -> str:
    return _path(obj["kind"], obj["metadata"].get("namespace"), obj["metadata"]["name"])
