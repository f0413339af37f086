"""What mlyard changes in the programs that it compiles. These tests need no sandbox."""

import yaml

from mlyard.infra.engine import Engine
from mlyard.repo import Repository
from mlyard.tools import go_modules, process, sources
from support.files import Files

PROGRAM = """
import pulumi
import pulumi_kubernetes as k8s

provider = k8s.Provider("files", render_yaml_to_directory="rendered")
options = pulumi.ResourceOptions(provider=provider)
objects = [
    {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "plain"}, "data": {"a": "b"}},
    {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "reader"}},
]
group = k8s.yaml.v2.ConfigGroup("group", objs=objects, opts=options)
pulumi.export("data", group.resources.apply(lambda made: [it.data for it in made if hasattr(it, "data")]))
"""


def test_a_program_can_still_declare_manifests_with_the_providers_components(tmp_path, monkeypatch):
    monkeypatch.delenv("KUBECONFIG", raising=False)
    files = Files(tmp_path / "demo").init()
    files.write("__main__.py", PROGRAM)
    engine = Engine(Repository(files.root).stack("local"))
    engine.select()
    engine.quietly("up", "--yes", "--skip-preview")
    state = yaml.safe_load(engine.quietly("stack", "export"))["deployment"]["resources"]
    assert {"kubernetes:core/v1:ConfigMap", "kubernetes:rbac.authorization.k8s.io/v1:Role"} <= {
        each["type"] for each in state
    }
    assert state[0]["outputs"] == {"data": [{"a": "b"}]}


def test_a_patch_drops_what_only_the_replaced_files_import_and_leaves_the_source_alone(tmp_path):
    files, go = Files(tmp_path), sources.needed("go")
    files.write("library/go.mod", "module example.com/library\n")
    files.write("library/v2/kept.go", 'package v2\nimport _ "sort"\n')
    replaced = files.write("library/v2/kinds.go", 'package v2\nimport _ "net/http"\n')
    go_mod = "module build\nrequire example.com/library v0.0.0\nreplace example.com/library => ../library\n"
    main = files.write("main/go.mod", go_mod).parent
    go_modules.Patch("example.com/library", "v2", "any_kind.go", kept=("kept.go",)).apply(go, main)
    imports = process.run(go, "list", "-e", "-f", "{{.Imports}}", "example.com/library/v2", cwd=main)
    assert imports.strip() == "[github.com/pulumi/pulumi/sdk/v3/go/pulumi sort strings]"
    assert replaced.exists()
