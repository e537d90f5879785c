"""Advice as Kustomize components: a directory for each namespace, with a patch for each workload.

Once a patch is applied its workload has no more advice, and without the patch it would go back to its old
sizes. So each run adds to what is there, and removes nothing.
"""

import re
from collections.abc import Container, Iterable
from pathlib import Path

import yaml

from slackwater_core.errors import InputError
from slackwater_core.kube import Obj
from slackwater_core.kube.manifests import as_yaml
from slackwater_core.whole_files import write_whole
from slackwater_insight.advice.model import Patch, Report
from slackwater_insight.advice.patches import PATHS, NoPatch

HEADER = """# Written by `slackwater recommend --kustomize`, format 1. Do not edit: it is rewritten.
# When you rename or remove a container, delete its workload's patch and run that again.
"""
INDEX = "kustomization.yaml"
_KINDS = {
    **{kind.lower(): ("apps/v1", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")},
    "replicationcontroller": ("v1", "ReplicationController"),
    "cronjob": ("batch/v1", "CronJob"),
}
_FILE = re.compile(rf"({'|'.join(_KINDS)})-([a-z0-9][-.a-z0-9]*)\.yaml")
_LISTS = ("initContainers", "containers")


def patch_file(patch: Patch, before: Obj | None) -> Obj:
    """Kustomize moves the containers that a patch names to the front, so those before them are named too."""
    if patch.kind not in _KINDS:
        raise NoPatch("applying a manifest cannot resize a pod that has no controller")
    if patch.order is None:
        raise NoPatch("the order of its containers is unknown; add its manifest to --objects")
    spec: Obj = {}
    for key in _LISTS:
        entries = (one for body in (before, patch.body) for one in _pod_spec(body, patch.kind).get(key, ()))
        sized = {one["name"]: one for one in entries if "resources" in one}
        ordered = [sized.get(name, {"name": name}) for name in patch.order.get(key, ())]
        while ordered and "resources" not in ordered[-1]:
            ordered.pop()
        if ordered:
            spec[key] = ordered
    for key in reversed(PATHS[patch.kind]):
        spec = {key: spec}
    version, kind = _KINDS[patch.kind]
    return {"apiVersion": version, "kind": kind, "metadata": {"name": patch.name}, **spec}


def _pod_spec(body: Obj | None, kind: str) -> Obj:
    spec = body or {}
    for key in PATHS[kind]:
        spec = spec.get(key, {})
    return spec


def component(namespace: str, file_names: Iterable[str], in_default: Container[str]) -> Obj:
    """With a target, a patch whose workload is not in the build does nothing, so builds can share these.

    Kustomize takes a workload whose namespace is only set later on for one of `default`. So that is a target
    too, unless the patch's name is among `in_default`: those of the workloads that really are there.
    """
    either = "|".join(dict.fromkeys((namespace, "default")))
    patches = [
        {
            "path": match[0],
            "target": {
                "kind": _KINDS[match[1]][1],
                "name": match[2].replace(".", r"\."),
                "namespace": namespace if match[0] in in_default else either,
            },
        }
        for match in map(_FILE.fullmatch, sorted(file_names))
        if match
    ]
    return {"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "patches": patches}


def write_components(report: Report, directory: Path) -> list[str]:
    """Returns a note for each patch that was left out. Bad input stops it before it writes anything."""
    files: dict[Path, Obj] = {}
    notes = []
    try:
        for name, advice in report.workloads.items():
            if patch := advice.patch:
                path = directory / patch.namespace / f"{patch.kind}-{patch.name}.yaml"
                try:
                    files[path] = patch_file(patch, _read(path))
                except NoPatch as error:
                    notes.append(f"--kustomize leaves out {name}: {error}")
                except (yaml.YAMLError, AttributeError, LookupError, TypeError):
                    raise InputError(f"{path}: it is no longer a patch; restore or delete it") from None
        in_default = {path.name for path in directory.glob("default/*.yaml")} | {
            f"{name.removeprefix('default/').replace('/', '-')}.yaml"
            for name in (*report.workloads, *report.withheld)
            if name.startswith("default/")
        }
        written_before = (path for path in directory.glob(f"*/{INDEX}") if _is_ours(path))
        for folder in {path.parent for path in (*files, *written_before)}:
            _refuse_foreign(folder / INDEX)
            paths = {
                *(path for path in files if path.parent == folder),
                *filter(_is_ours, folder.glob("*.yaml")),
            }
            files[folder / INDEX] = component(folder.name, (path.name for path in paths), in_default)
        for path, content in files.items():
            _write(path, HEADER + as_yaml([content]))
    except OSError as error:
        where = error.filename or directory
        raise InputError(f"--kustomize: cannot write {where}: {error.strerror}") from None
    return notes


def _write(path: Path, text: str) -> None:
    """Whole or not at all: a patch holds sizes from earlier runs, which no later advice would repeat."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, text.encode(), survives_power_cut=True, mode=0o666)


def _is_ours(path: Path) -> bool:
    return path.read_text(encoding="utf-8", errors="replace").startswith(HEADER)


def _refuse_foreign(path: Path) -> None:
    if path.exists() and not _is_ours(path):
        raise InputError(f"{path}: this release of --kustomize did not write it; choose another directory")


def _read(path: Path) -> Obj | None:
    _refuse_foreign(path)
    return yaml.safe_load(path.read_bytes()) if path.exists() else None
