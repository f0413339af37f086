"""Convert a script that calls `spark-submit`, for YARN or for Kubernetes, to SparkJobs."""

import contextlib
import posixpath
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from mlyard.formats import reading, shell
from mlyard.formats.shell import Word
from mlyard.kinds.spark_job import spark_conf
from mlyard.model.code import is_shipped

_IMAGE = "apache/spark:3.5.7-python3"
_MOST_EXECUTORS = 10
_COMMAND = re.compile(r"(.*/)?spark\d?-submit|\$\{?SPARK_SUBMIT\}?")
_ONLY_MENTION_IT = ("echo", "printf", "which", "command", "type", "test", "[", "[[", "ls", "grep", "chmod", "alias")
_SWITCHES = ("--verbose", "-v", "--supervise", "--load-spark-defaults")
_OPTIONS = {
    "--master": "spark.master",
    "--deploy-mode": "spark.submit.deployMode",
    "--name": "spark.app.name",
    "--num-executors": "spark.executor.instances",
    "--executor-memory": "spark.executor.memory",
    "--executor-cores": "spark.executor.cores",
    "--driver-memory": "spark.driver.memory",
    "--driver-cores": "spark.driver.cores",
    "--driver-java-options": "spark.driver.extraJavaOptions",
    "--driver-library-path": "spark.driver.extraLibraryPath",
    "--driver-class-path": "spark.driver.extraClassPath",
    "--jars": "spark.jars",
    "--py-files": "spark.submit.pyFiles",
    "--files": "spark.files",
    "--archives": "spark.archives",
    "--packages": "spark.jars.packages",
    "--exclude-packages": "spark.jars.excludes",
    "--repositories": "spark.jars.repositories",
    "--queue": "spark.yarn.queue",
}
# A later key wins over an earlier one for the same field.
_FIELDS = {
    "spark.kubernetes.container.image": "image",
    "--class": "mainClass",
    "spark.executor.instances": "executors.replicas",
    "spark.kubernetes.executor.request.cores": "executors.cpu",
    "spark.executor.cores": "executors.cores",
    "spark.executor.memory": "executors.memory",
    "spark.yarn.executor.memoryOverhead": "executors.memoryOverhead",
    "spark.executor.memoryOverhead": "executors.memoryOverhead",
    "spark.executor.resource.gpu.amount": "executors.gpus",
    "spark.task.resource.gpu.amount": "executors.gpusPerTask",
    "spark.driver.cores": "driver.cpu",
    "spark.kubernetes.driver.request.cores": "driver.cpu",
    "spark.driver.memory": "driver.memory",
    "spark.yarn.driver.memoryOverhead": "driver.memoryOverhead",
    "spark.driver.memoryOverhead": "driver.memoryOverhead",
    "spark.driver.resource.gpu.amount": "driver.gpus",
}
_MAPPINGS = {
    "spark.executorEnv.": ("executors", "env"),
    "spark.yarn.appMasterEnv.": ("driver", "env"),
    "spark.kubernetes.driverEnv.": ("driver", "env"),
    "spark.hadoop.": ("hadoopConf",),
    "": ("conf",),
}
_NOT_NEEDED = re.compile(r"spark\.(master|submit\.deployMode|\w+\.resource\.gpu\.(discoveryScript|vendor))")
_IN_THE_IMAGE = "a pod has none of the cluster's own paths; build what is there into the image"
_LEFT_OUT = {
    r".*\.archives|spark\.yarn\.archive": "build zipped environments and libraries into the image",
    r".*(extraLibraryPath|Env\.\w*(LIBRARY_PATH|CLASSPATH|_HOME|_CONF_DIR))": _IN_THE_IMAGE,
    r".*(pyspark\.(driver\.)?python|PYSPARK_\w*PYTHON)": "the image's python3 is used; install your packages there",
    r"spark\.yarn\.queue": "a job waits in the queue of its `pool`; set `team` and `priority` for its share",
    r".*(keytab|principal)|--proxy-user": "mount the keytab with `secretFiles`, and set spark.kerberos.* in `conf`",
    r"--properties-file": "copy its settings into `conf`",
    r"spark\.shuffle\.service\..*|.*shuffleTracking\.enabled": "Spark tracks shuffles itself here",
    r"spark\.yarn\.(?!appMasterEnv).*": "only YARN reads it",
    r"spark\.kubernetes\.(driver\.|authenticate|submission|file|context).*": "mlyard makes the driver's pod",
    r"(?!spark\.).*": "mlyard has nothing like it",
}
_CLAIM = re.compile(r"(spark\.kubernetes\.\w+\.volumes\.persistentVolumeClaim\.[^.]+)\.options\.claimName")


class Remark(NamedTuple):
    line: int
    field: str
    message: str
    severity: Literal["error", "warning"] = "warning"


class Submit(NamedTuple):
    data: dict[str, Any]
    """The spec, not yet validated."""
    lines: dict[reading.Path, int]
    """Where its fields come from. The empty path is the command's own line."""


def convert(text: str) -> tuple[list[Submit], list[Remark]]:
    """Return a job for each call, each `after` the one before."""
    script, submits, remarks = shell.Script(text), list[Submit](), list[Remark]()
    try:
        for words in script.commands():
            start = next((index for index, word in enumerate(words) if _COMMAND.fullmatch(word.text)), None)
            if words[0].text in ("source", "."):
                advice = "the file that this reads is not followed; paste its lines in"
                remarks.append(Remark(words[0].line, "", advice))
            elif start is not None and words[0].text not in _ONLY_MENTION_IT:
                submits += _Call(words[start:], remarks).converted(submits)
    except shell.ShellError as error:
        return [], [Remark(error.args[0], "", error.args[1], "error")]
    if not submits and all(each.severity != "error" for each in remarks):
        remarks.append(Remark(1, "", "calls no spark-submit; import the script that does", "error"))
    remarks += [Remark(line, name, "is set under a condition, which is read as true") for line, name in script.guesses]
    exported = script.unused_exports.items()
    advice = "is left out: if the job reads it, add it to `env`"
    return submits, remarks + [Remark(line, name, advice) for name, line in exported]


class _Call:
    def __init__(self, words: list[Word], remarks: list[Remark]) -> None:
        self._remarks, self._rest = remarks, words[1:]
        self._made = Submit({"apiVersion": "mlyard/v1", "kind": "SparkJob"}, {(): words[0].line})
        self._conf: dict[str, Word] = {}
        self._written: dict[str, str] = {}

    def converted(self, earlier: list[Submit]) -> list[Submit]:
        self._read_options()
        line, data = self._made.lines[()], self._made.data
        if not self._rest:
            message = "names no program or JAR; look for a line that lacks its \\, or a comment among the options"
            self._remarks.append(Remark(line, "", message, "error"))
            return []
        application, *arguments = self._rest
        title = self._conf.pop("spark.app.name", None)
        stem = posixpath.basename(application.text).rpartition(".")[0]
        name = reading.slug(title.text if title and title.text and not title.unknown else stem, "spark")
        is_taken = any(each.data["name"] == name for each in earlier)
        data["name"] = reading.slug(f"{name}-{len(earlier) + 1}", "spark") if is_taken else name
        data |= {"after": [earlier[-1].data["name"]]} if earlier else {}
        field = "jar" if "--class" in self._conf or application.text.endswith(".jar") else "program"
        self._put((field,), self._located(application, field), application)
        self._lists()
        self._drop_unknown()
        self._claims()
        self._fields()
        self._other_settings()
        for word in arguments:
            self._review(word, "args")
        kept = [word.text for word in arguments if word.unknown not in (["$@"], ["$*"])]
        data |= {"args": kept} if kept else {}
        if "image" not in data:
            data["image"] = _IMAGE
            self._remarks.append(Remark(line, "image", f"the script names none, so it is {_IMAGE}; choose your own"))
        return [self._made]

    def _read_options(self) -> None:
        by_option = {}
        while self._rest and (self._rest[0].text.startswith("-") or self._is_unknown_options(self._rest[0])):
            word = self._rest.pop(0)
            option, *attached = word.split("=", 1)
            if not word.text.startswith("-"):
                self._remark(word, "", f"only running it would tell what {word.unknown[0]} is; add its options by hand")
            elif option.text not in _SWITCHES and (attached or self._rest):
                value = attached[0] if attached else self._rest.pop(0)
                if option.text in ("--conf", "-c"):
                    key, value = (*value.split("=", 1), Word("", value.line))[:2]
                    self._conf[key.text] = value
                else:
                    key_of_option = _OPTIONS.get(option.text, option.text)
                    by_option[key_of_option], self._written[key_of_option] = value, option.text
        self._conf |= by_option

    def _is_unknown_options(self, word: Word) -> bool:
        is_followed = any(each.text.endswith((".py", ".jar")) for each in self._rest[1:])
        return is_followed and word.unknown == [word.text]

    def _put(self, path: tuple[str, ...], value: object, word: Word) -> None:
        holder = self._made.data
        for step in path[:-1]:
            holder = holder.setdefault(step, {})
        holder[path[-1]], self._made.lines[path] = value, word.line

    def _remark(self, word: Word, key: str, message: str) -> None:
        self._remarks.append(Remark(word.line, self._written.get(key, key), message))

    def _review(self, word: Word, key: str) -> None:
        for part in word.unknown:
            self._remark(word, key, f"only running it would tell what {part} is; write the value in")
        if "hdfs:/" in word.text:
            fix = "set `hadoopConf` so that pods reach your HDFS, or copy the data to a volume or to s3a://"
            self._remark(word, key, f"has an hdfs:// path; {fix}")

    def _located(self, word: Word, key: str) -> str:
        """Return a file's path in the spec. A file of the submitting machine belongs beside the spec."""
        path = re.sub("^file:(//)?", "", word.text)
        if re.match(r"\w+:/", path):
            self._review(word, key)
            return path
        if word.unknown or path.startswith(("/", "~")) or ".." in path.split("/"):
            self._remark(word, key, f"{path} is on the submitting machine; copy it beside the spec")
            return posixpath.basename(path)
        return path

    def _lists(self) -> None:
        scripts = [posixpath.basename(each.text) for key, each in self._conf.items() if key.endswith("discoveryScript")]
        for key, field in (("spark.jars", "jars"), ("spark.submit.pyFiles", "pyFiles"), ("spark.files", "files")):
            if word := self._conf.pop(key, None):
                wanted = (each for each in word.split(",") if posixpath.basename(each.text) not in ("", *scripts))
                paths = [self._located(each, key) for each in wanted]
                urls = [each for each in paths if field == "files" and not is_shipped(each)]
                if urls:
                    self._put(("conf", key), ",".join(urls), word)
                if own := [each for each in paths if each not in urls]:
                    self._put((field,), own, word)

    def _drop_unknown(self) -> None:
        for key, word in list(self._conf.items()):
            if _NOT_NEEDED.fullmatch(key) and (not key.endswith("vendor") or word.text == "nvidia.com"):
                del self._conf[key]
            elif word.unknown:
                del self._conf[key]
                reason = next(self._reasons(key), "write the value in")
                cause = f"only running it would tell what {word.unknown[0]} is"
                self._remark(word, key, f"is left out, as {cause}: {reason}")

    def _claims(self) -> None:
        for found in filter(None, map(_CLAIM.fullmatch, list(self._conf))):
            claim, path = self._conf[found[0]], self._conf.get(f"{found[1]}.mount.path")
            if path and claim.text != "OnDemand":
                its = {key: self._conf.pop(key).text for key in list(self._conf) if key.startswith(f"{found[1]}.")}
                flags = {name: its.get(f"{found[1]}.mount.{name}") for name in ("readOnly", "subPath")}
                self._put(("volumes", path.text), {"claim": claim.text} | flags, claim)

    def _fields(self) -> None:
        for key, field in _FIELDS.items():
            if word := self._conf.pop(key, None):
                self._put(tuple(field.split(".")), word.text, word)
        executors = self._made.data.setdefault("executors", {})
        if executors.keys() & {"cpu", "gpus"}:
            executors.setdefault("cores", 1)
        if word := self._conf.pop("spark.yarn.maxAppAttempts", None):
            self._put(("retries",), word.text, word)
            with contextlib.suppress(ValueError):
                self._made.data["retries"] = int(word.text) - 1
        keys = (f"spark.dynamicAllocation.{key}" for key in ("enabled", "minExecutors", "maxExecutors"))
        enabled, fewest, most = (self._conf.pop(key, None) for key in keys)
        if enabled and enabled.text.lower() == "true":
            if initial := executors.get("replicas"):
                self._put(("conf", "spark.dynamicAllocation.initialExecutors"), initial, enabled)
            self._put(("executors", "replicas"), fewest.text if fewest else 0, fewest or enabled)
            self._put(("executors", "maxReplicas"), most.text if most else _MOST_EXECUTORS, most or enabled)
            if not most:
                self._remark(enabled, "maxExecutors", f"is not set, and a job needs a maximum; it is {_MOST_EXECUTORS}")

    def _other_settings(self) -> None:
        for key, word in self._conf.items():
            prefix = next(each for each in _MAPPINGS if key.startswith(each))
            is_variable = _MAPPINGS[prefix][-1] == "env"
            if spark_conf.is_secret(key, word.text) or (is_variable and re.search("SECRET|PASSW|TOKEN|_KEY", key)):
                self._remark(word, key, "is left out, since it looks secret: pass it under `env` as {secret: NAME}")
            elif reason := next(self._reasons(key), None):
                self._remark(word, key, f"{word.text[:200]} is left out: {reason}")
            else:
                self._review(word, key)
                self._put((*_MAPPINGS[prefix], key.removeprefix(prefix)), word.text, word)
                if key.endswith("extraClassPath"):
                    self._remark(word, key, _IN_THE_IMAGE)

    @staticmethod
    def _reasons(key: str) -> Iterator[str]:
        yield from filter(None, [spark_conf.RESERVED.get(key)])
        yield from (reason for pattern, reason in _LEFT_OUT.items() if re.fullmatch(pattern, key))
