"""Random edits of a repository, each with the effect that its author would expect."""

from support.files import volume
from support.programs import WAITING_JOB, file_server, waiting_job


class Editor:
    """Edits apps, jobs and volumes with these names, and nothing else."""

    def __init__(self, files, random, apps=("a1", "a2"), jobs=("j1", "j2"), volumes=("v1",)):
        self.files, self.random, self.specs, self.count = files, random, {}, 0
        self.makers = {
            **{name: lambda name: file_server(name) for name in apps},
            **{name: lambda name: waiting_job(files, name, args=[self.count]) for name in jobs},
            **{name: lambda name: volume(name, protect=False) for name in volumes},
        }

    def edit_some(self, share=0.6):
        """Return the expected effect on each spec that will have one."""
        chosen = [name for name in self.makers if name not in self.specs or self.random.random() < share]
        return {name: effect for name in chosen if (effect := self.edit(name))}

    def edit(self, name):
        self.count += 1
        if name not in self.specs:
            self.specs[name], effect = self.makers[name](name), "starts"
        else:
            spec = self.specs[name]
            effect = self.random.choice([*_ANY, *_BY_KIND[spec["kind"]]])(self, spec)
        if name in self.specs:
            self.files.put(self.specs[name])
        return effect

    def remove(self, name):
        self.files.remove(name)
        return "deletes-data" if self.specs.pop(name)["kind"] == "Volume" else "stops"


def _setting(path, effect, value=lambda count: count):
    def edit(editor, spec):
        *parents, last = path.split(".")
        for step in parents:
            spec = spec.setdefault(step, {})
        spec[last] = value(editor.count)
        return effect

    return edit


def _scale(editor, spec):
    server = spec["services"]["server"]
    server["replicas"] = 3 - server.get("replicas", 1)
    return "updates"


def _edit_program(editor, spec):
    editor.files.write(f"apps/{spec['name']}/train.py", f"{WAITING_JOB}# {editor.count}\n")
    return "reruns"


def _add_a_readme(editor, spec):
    editor.files.write(f"apps/{spec['name']}/README.md", str(editor.count))


def _reorder(editor, spec):
    editor.specs[spec["name"]] = dict(reversed(spec.items()))


_ANY = [
    lambda editor, spec: editor.remove(spec["name"]),
    _setting("version", "updates"),
    _setting("team", "updates"),
    _add_a_readme,
    _reorder,
]
_BY_KIND = {
    "App": [
        _scale,
        _setting("services.server.env.N", "restarts"),
        _setting("services.server.memory", "restarts", lambda count: f"{200 + count}Mi"),
        _setting(
            "services.server.podPatch",
            "restarts",
            lambda n: {"spec": {"terminationGracePeriodSeconds": 1, "hostname": f"h{n}"}},
        ),
        _setting("services.server.gpus", None, lambda _: 0),
    ],
    "TensorFlowJob": [
        _edit_program,
        _setting("rerun", "reruns"),
        _setting("env.N", "reruns"),
        _setting("retries", "updates", lambda count: 10 + count),
        _setting("workers.replicas", None, lambda _: 1),
    ],
    "Volume": [_setting("shared", None, lambda _: True)],
}
