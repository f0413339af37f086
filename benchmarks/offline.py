"""Time `validate` and `diff` against `kustomize build` of the same apps' objects, and time refusing huge input."""

import tempfile
from pathlib import Path

import apps
from timing import measure

HUGE = {
    "a 50 MB file": "a: b\n" * 10**7,
    "500,000 levels": "[" * 500_000,
    "9^40 aliases": "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 41)),
}

GENERATOR = """
from mlyard import generator, spec
server = spec.Service(image="example.com/server:1", replicas=generator.option("replicas", 2), ports={"http": 8080})
generator.add(spec.App(name=generator.name(), services={"server": server}))
"""

with tempfile.TemporaryDirectory() as scratch:
    for count, runs in ((200, 9), (2000, 1)):
        apps.committed(root := Path(scratch, str(count)), count)
        apps.write(root, 7, batch=8)
        print(f"{count} apps, validate:        {measure([apps.MLYARD, 'validate'], root, 9)}")
        print(f"{count} apps, diff, one edit:  {measure([apps.MLYARD, 'diff'], root, 9)}")
        print(f"{count} apps, kustomize build: {measure([apps.KUSTOMIZE.program, 'build'], root, runs)}")
    apps.committed(root := Path(scratch, "generated"), 0)
    for number in range(50):
        (root / f"apps/app-{number}").mkdir()
        (root / f"apps/app-{number}/app.py").write_text(GENERATOR)
    print(f"50 generators, validate: {measure([apps.MLYARD, 'validate'], root, 9)}")
    for name, content in HUGE.items():
        Path(scratch, "huge.yaml").write_text(content)
        print(f"refusing {name}: {measure([apps.MLYARD, 'validate', 'huge.yaml'], Path(scratch), 5, exit_code=1)}")
