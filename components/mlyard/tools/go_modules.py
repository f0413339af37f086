"""Compile a program from its Go module, where neither its release nor a package can be had."""

import dataclasses
import itertools
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from mlyard.tools import cache, process, progress
from mlyard.tools.sources import needed, write_script

# Go compiles a package once for all programs that use the same version of it, but only if the flags are the same too.
_FLAGS = (
    *("-mod=mod", "-modcacherw", "-buildvcs=false", "-trimpath"),
    # No debug data, no inlining, and one thread for each package, since Go already compiles several at once.
    "-gcflags=all=-dwarf=false -l -c=1",
    # The programs spend most of their time in the standard library, so that keeps its inlining.
    "-gcflags=std=-dwarf=false -c=1",
)
# The compiler then collects garbage only when it must.
_GARBAGE = {"GOGC": "off", "GOMEMLIMIT": "1500MiB"}


@dataclasses.dataclass(frozen=True)
class Patch:
    """Replaces files of one package with a file from `patches`, so that what only they import is not compiled."""

    module: str
    package: str
    """Its folder in the module."""
    added: str
    kept: tuple[str, ...] = ()
    """The package's own Go files that stay."""

    def apply(self, go: str, main_module: Path) -> None:
        # Go lets no overlay change its module cache, so the build uses a copy.
        copy = main_module / "patched" / self.module
        _copy(_downloaded(go, main_module, self.module), copy)
        for file in (copy / self.package).glob("*.go"):
            if file.name not in self.kept:
                file.unlink()
        shutil.copyfile(Path(__file__).with_name("patches") / self.added, copy / self.package / self.added)
        process.run(go, "mod", "edit", f"-replace={self.module}=./patched/{self.module}", cwd=main_module)


@dataclasses.dataclass(frozen=True)
class GoModule:
    """Builds from source, in a module of its own, since `go install` refuses modules with `replace` lines."""

    package: str
    go_mod: str
    flags: tuple[str, ...] = ()
    ldflags: str = ""
    main_go: str = ""
    patches: tuple[Patch, ...] = ()
    copies: Mapping[str, tuple[str, str]] = dataclasses.field(default_factory=dict)
    """Paths in the folder, each with the module and the path in it to copy there."""
    scripts: Mapping[str, str] = dataclasses.field(default_factory=dict)
    title: str = "its Go module"

    def install(self, programs: Sequence[str], folder: Path) -> None:
        go, module = needed("go"), folder / "module"
        module.mkdir()
        (module / "go.mod").write_text(f"module build\n\ngo 1.26\n\n{self.go_mod}\n")
        if self.main_go:
            (module / "main.go").write_text(self.main_go)
        with cache.scratch_kept():
            for patch in self.patches:
                patch.apply(go, module)
            self._compile(go, module, folder / "bin" / programs[0])
            for target, (name, path) in self.copies.items():
                _copy(_downloaded(go, module, name) / path, folder / target)
        shutil.rmtree(module)
        for name, script in self.scripts.items():
            write_script(folder / "bin" / name, script)

    def _compile(self, go: str, module: Path, program: Path) -> None:
        name, flags, env = module.parent.name, (*_FLAGS, *self.flags), _environment()
        # This downloads the modules, which can go on while another program is compiled.
        process.run(go, "list", *flags, "-deps", self.package, env=env, cwd=module)
        # Two builds at once would each compile the packages that they share, and need twice the memory.
        with cache.locked(cache.root() / "compiler.lock"), progress.stage(f"Compiling {name}") as stage:
            stale = ("-deps", "-f", "{{if .Stale}}{{.ImportPath}}{{end}}", self.package)
            total, done = len(process.run(go, "list", *flags, *stale, env=env, cwd=module).split()), itertools.count(1)
            process.follow(
                *(go, "build", "-v", *flags, f"-ldflags=-s -w {self.ldflags}", f"-o={program}", self.package),
                log=cache.log(name),
                on_line=lambda _: stage.note(f"package {next(done)} of {total}"),
                env=env,
                cwd=module,
            )


def _environment() -> dict[str, str]:
    own = {"GOCACHE": cache.scratch() / "go-build", "GOMODCACHE": cache.scratch() / "go-modules"}
    caches = {name: os.environ.get(name, str(folder)) for name, folder in own.items()}
    return caches | _GARBAGE | {"CGO_ENABLED": "0", "GOWORK": "off"}


def _downloaded(go: str, main_module: Path, name: str) -> Path:
    env = _environment()
    process.run(go, "mod", "download", "-modcacherw", name, env=env, cwd=main_module)
    return Path(process.run(go, "list", "-mod=mod", "-m", "-f", "{{.Dir}}", name, env=env, cwd=main_module).strip())


def _copy(source: Path, target: Path) -> None:
    """Copy a file or a folder, but for test data. Go's module cache is read-only, so modes are not copied."""
    if source.is_file():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    elif source.name != "testdata":
        for each in source.iterdir():
            _copy(each, target / each.name)
