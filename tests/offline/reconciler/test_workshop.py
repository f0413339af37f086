from mlyard import render
from mlyard.tools.workshop import Workshop

GENERATOR = """
from mlyard import generator, spec
generator.add(spec.App(name="made", services={"server": {"image": "nginx:1.27", "cpu": 1.5}}))
"""


def test_generators_run_only_through_the_workshop_and_give_the_same_specs_and_errors(repo, monkeypatch, tmp_path):
    def outcome():
        repo.write("apps/made/app.py", GENERATOR)
        objects = render.objects(repo.resolve())
        repo.write("apps/made/app.py", GENERATOR + "1 / 0")
        return objects, repo.errors()

    objects, errors = outcome()
    assert ("made-server" in str(objects), "apps/made/app.py:3" in errors[0]) == (True, True)
    enter = ["sh", "-c", f'echo >> {tmp_path}/entered; exec "$@"', "sh"]
    for name, value in Workshop(enter, tmp_path).as_variables().items():
        monkeypatch.setenv(name, value)
    assert outcome() == (objects, errors)
    assert (tmp_path / "entered").read_text() == "\n\n"
