"""Random edits of specs that use each other, and a check that a partial update has left a full one nothing to do."""

import contextlib
import copy
import json
import shutil
from pathlib import Path

from mlyard.impact import summaries
from mlyard.infra.engine.state import SUMMARY
from support.files import app, experiment, job, volume

_ON_NEW_YEARS_DAY = "0 0 1 1 *"


class Deployer:
    """Runs `up` on the stack `local` of a yard."""

    def __init__(self, yard):
        self.yard = yard
        yard.mlyard("up")
        self.env = json.loads(yard.mlyard("env", "--format=json").stdout)
        self.backend = Path(self.env["PULUMI_BACKEND_URL"].removeprefix("file://"), ".pulumi")

    def up(self, *options):
        """Return what Pulumi's history says that it ran: `nothing`, a `partial` update or a `full` one."""
        before = self._history()
        self.said = self.yard.mlyard("up", *options).stderr
        if not (runs := sorted(self._history() - before)):
            return "nothing"
        return "partial" if "pulumi.flag.target" in json.loads(runs[-1].read_text())["environment"] else "full"

    def _history(self):
        return set(self.backend.glob("history/*/local/*.history.json"))

    def pulumi(self, *arguments):
        return self.yard.run("env", *(f"{name}={value}" for name, value in self.env.items()), "pulumi", *arguments)

    def resources(self):
        [file] = self.backend.glob("stacks/*/local.json")
        return {each["urn"]: each for each in json.loads(file.read_text())["checkpoint"]["latest"]["resources"]}

    def dependencies(self):
        return {(urn, other) for urn, each in self.resources().items() for other in each.get("dependencies", ())}

    def check_nothing_is_left_to_do(self):
        """The whole program declares just what the state has, with the same summaries."""
        done = self.pulumi("preview", "--stack=local", "--json", "--show-sames")
        steps, recorded = json.loads(done.stdout)["steps"], self.resources()
        assert [(each["op"], each["urn"]) for each in steps if each["op"] != "same"] == []
        assert {each["urn"] for each in steps} == recorded.keys()
        outputs = [each.get("outputs", {}) for each in recorded.values()]
        assert {"namespace", "registry"} <= outputs[0].keys()
        stored = {name: it for each in outputs for name, it in json.loads(each.get(SUMMARY, "{}")).items() if name}
        stack = self.yard.resolve()
        if "MLYARD_SANDBOX_IMAGES" in self.env:
            stack = stack.with_images(**json.loads(Path(self.env["MLYARD_SANDBOX_IMAGES"]).read_text()))
        assert stored == {name: summaries.to_store(summaries.of_spec(stack, name)) for name in stack.specs}


class Shuffler:
    """Adds, edits, links, renames and removes specs. Servers have no replicas, and jobs wait for a schedule."""

    def __init__(self, files, random, *, prefix="s", with_experiments=False):
        self.files, self.random, self.specs, self.count = files, random, {}, 0
        self.makers = [_server, _server, _job, _volume, *([_experiment] if with_experiments else [])]
        self.prefix = prefix
        self._write_dockerfile()

    def change(self, times):
        """Make so many edits that leave the repository valid, and return what they were."""
        made = []
        while len(made) < times:
            self.count += 1
            before = copy.deepcopy(self.specs)
            edits = [self.add, self.add, self.edit, self.edit, self.link, self.link, self.rename, self.remove]
            edit = self.random.choice([*edits, self.rebuild]) if len(self.specs) > 2 else self.add
            said = f"{edit.__name__} {edit()}"
            self._write(before)
            if self.files.errors():
                self.specs, refused = before, self.specs
                self._write(refused)
            else:
                made.append(said)
        return made

    def add(self):
        name = f"{self.prefix}{self.count}"
        self.specs[name] = self.random.choice(self.makers)(name, self)
        return name

    def edit(self):
        spec = self.specs[self.pick()]
        container = _container(spec)
        # `team` changes only an annotation, and a port brings a Service.
        place, field, value = self.random.choice(
            [
                (spec, "team", f"t{self.count}"),
                (container, "env", {"N": str(self.count)}),
                (container, "ports", {} if container.get("ports") else {"http": 80}),
                (container, "image", {"build": "../../shared", "args": {"N": self.count % 2}}),
                (container, "image", "python:3.11-slim-bookworm"),
            ]
        )
        place[field] = value
        return f"{spec['name']}.{field}"

    def link(self):
        spec = self.specs[self.pick()]
        if spec["kind"] == "Job" and self.random.random() < 0.3:
            spec["after"] = self.pick("Job")
            spec.pop("schedule", None)
        else:
            _container(spec)["volumes"] = {"/data": self.pick("Volume")} if self.random.random() < 0.8 else {}
        return spec["name"]

    def rename(self):
        old, new = self.pick(), f"{self.prefix}{self.count}"
        text = json.dumps(self.specs).replace(f'"{old}"', f'"{new}"').replace(f'"{old}/', f'"{new}/')
        self.specs = json.loads(text)
        if self.specs[new]["kind"] == "Job" and self.random.random() < 0.5:
            self.specs[new]["renamedFrom"] = [*self.specs[new].get("renamedFrom", ()), old]
        return f"{old} to {new}"

    def remove(self):
        del self.specs[name := self.pick()]
        for container in map(_container, self.specs.values()):
            if name in container.get("volumes", {}).values():
                del container["volumes"]
        return name

    def rebuild(self):
        self._write_dockerfile()
        return "the shared image"

    def pick(self, kind=None):
        names = [name for name, spec in self.specs.items() if kind in (None, spec["kind"])]
        return self.random.choice(names or ["missing"])

    def _write_dockerfile(self):
        self.files.write("shared/Dockerfile", f"FROM python:3.11-slim-bookworm\nARG N\nLABEL edit={self.count}\n")

    def _write(self, former):
        for name in former.keys() - self.specs.keys():
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(self.files.root / "apps" / name)
        self.files.put(*self.specs.values())


def _server(name, shuffler):
    return app(name, replicas=0, ports={"http": 80})


def _job(name, shuffler):
    return job(name, "Job", program=None, command=["true"], schedule=_ON_NEW_YEARS_DAY)


def _volume(name, shuffler):
    return volume(name, protect=False)


def _experiment(name, shuffler):
    return experiment(name, target=f"{shuffler.pick('App')}/server")


def _container(spec):
    return spec["services"]["server"] if "services" in spec else spec


def check_random_changes(deployer, shuffler, rounds, edits=(1, 4)):
    for _ in range(rounds):
        made = shuffler.change(shuffler.random.randint(*edits))
        print(how := deployer.up(), "after:", ", ".join(made))
        assert how != "full"
        deployer.check_nothing_is_left_to_do()
    # They are the order of deletion. A preview does not show them all.
    recorded = deployer.dependencies()
    assert deployer.up("--full") == "full"
    assert recorded == deployer.dependencies(), recorded ^ deployer.dependencies()
