"""Reads the cluster as the user, through kubectl; and chooses between that and the coordinator.

It is kubectl itself, because only that logs in wherever the user's kubectl does. Python's clients miss
some of merged KUBECONFIG files, exec plugins that return certificates, proxies and impersonation.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING

from slackwater_cli.inputs.usage import LOCAL_COORDINATOR, TOKEN_VARIABLE, add_token, server_of
from slackwater_core.errors import InputError

if TYPE_CHECKING:
    from slackwater_core.http_client import HttpClient
    from slackwater_core.kube import Obj
    from slackwater_core.kube.explain.sources import Source

TIMEOUT_S = 60
PROBE_S = 5


def add_coordinator_or_kubectl(parser: argparse.ArgumentParser) -> None:
    own = parser.add_argument_group("as yourself, through kubectl")
    own.add_argument("-n", "--namespace", metavar="NAME", help="default: that of kubectl's context")
    own.add_argument("--kubeconfig", type=Path, metavar="FILE", help="default: as kubectl finds it")
    own.add_argument("--context", metavar="NAME", help="default: kubectl's current one")
    operator = parser.add_argument_group("as the operator")
    operator.add_argument(
        "--coordinator",
        metavar="URL",
        help=f"default: {LOCAL_COORDINATOR}, or kubectl if that does not answer and the output is not JSON",
    )
    add_token(operator)


def coordinator_of(options: argparse.Namespace) -> HttpClient:
    return server_of(LOCAL_COORDINATOR if options.coordinator is None else options.coordinator, options)


def uses_kubectl(options: argparse.Namespace) -> bool:
    """With no option for either, a coordinator on this machine comes first, if it answers without a token."""
    from slackwater_core.http_client import HttpClient, Refused

    names_cluster = bool(options.namespace or options.kubeconfig or options.context)
    names_coordinator = options.coordinator is not None or bool(options.token_file)
    if names_cluster and names_coordinator:
        raise InputError(
            "--namespace, --kubeconfig and --context do not go with --coordinator or --token-file"
        )
    if names_cluster or names_coordinator or os.environ.get(TOKEN_VARIABLE) or not shutil.which("kubectl"):
        return names_cluster
    if options.output == "json":  # a script must not get another document whenever the coordinator restarts
        return False
    try:
        HttpClient(LOCAL_COORDINATOR, timeout_s=PROBE_S).get("/api/v1/moves")
    except Refused as refusal:
        return refusal.status == 401
    except InputError:
        return True
    return False


class Kubectl:
    def __init__(self, options: argparse.Namespace) -> None:
        if not (program := shutil.which("kubectl")):
            raise InputError("this needs kubectl on PATH, or --coordinator with the API token")
        chosen = {"kubeconfig": options.kubeconfig, "context": options.context}
        self._command = [program, *(f"--{flag}={value}" for flag, value in chosen.items() if value)]
        self._namespace: str | None = options.namespace

    def namespace(self) -> str:
        from slackwater_core.kube.explain.sources import NAMESPACE

        if not (name := self._namespace):
            done = self._run(
                "config", "view", "--minify", "--output=jsonpath={.contexts[0].context.namespace}"
            )
            if done.returncode:
                raise InputError(
                    f"kubectl has no usable context ({_last_line(done.stderr)}); "
                    "give --kubeconfig or --namespace, or --coordinator with the API token"
                )
            name = done.stdout.strip() or "default"
        if not NAMESPACE.fullmatch(name):
            raise InputError(f"{name!r:.80} is not the name of a namespace")
        return name

    def sign_in(self, namespace: str) -> None:
        """One request that has the terminal and no time limit, since a login plugin may ask questions."""
        command = [*self._command, "auth", "can-i", "get", "pods", f"--namespace={namespace}"]
        if not subprocess.run(command, stdout=subprocess.PIPE).stdout.startswith((b"yes", b"no")):
            raise InputError("kubectl could not reach the cluster or log in; check it, or give --coordinator")

    async def read(self, namespace: str, source: Source) -> list[Obj] | None:
        import asyncio

        # Not `get --raw`, which drops the path of a server's URL, as a cluster behind Rancher has.
        group = source.api_version.rpartition("/")[0]
        resource = f"{source.resource}.{group}".rstrip(".")
        which = source.name or f"--field-selector={source.selector}"
        done = await asyncio.to_thread(
            self._run,
            "get",
            resource,
            which,
            f"--namespace={namespace}",
            "--output=json",
            "--ignore-not-found",
        )
        if "(Forbidden)" in done.stderr:
            return None
        if done.returncode and "doesn't have a resource type" not in done.stderr:
            raise InputError(f"kubectl get {resource}: {_last_line(done.stderr)}")
        try:
            found = json.loads(done.stdout or '{"items": []}')
        except ValueError:
            raise InputError(f"kubectl get {resource} did not print JSON: {done.stdout!r:.80}") from None
        return list(found.get("items", [found]))

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                [*self._command, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"kubectl {arguments[0]} gave no answer within {TIMEOUT_S} s") from None


def _last_line(text: str) -> str:
    from slackwater_cli.output.text import visible

    return visible(text.strip().rpartition("\n")[2][:300])
