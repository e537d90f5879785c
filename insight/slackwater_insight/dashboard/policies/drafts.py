"""The text in the editor, read as a spec and checked as the programs that obey it would."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import yaml

from slackwater_core.api.crd_fields import convert_spec
from slackwater_core.api.node_policy import NodePolicySpec
from slackwater_core.api.placement_policy import PlacementPolicySpec
from slackwater_core.api.products import product_of
from slackwater_core.errors import InputError
from slackwater_core.kube import Obj, names
from slackwater_core.kube.manifests import Loader, as_yaml
from slackwater_core.settings import object_name

MAX_CHARACTERS = 256 << 10
MAX_DEPTH = 16
CHANGED_BY = f"{names.GROUP}/changed-by"
SETTABLE = ("labels", "annotations")
_SET_BY_THE_SERVER = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")
_BOOKKEEPING = (CHANGED_BY, "kubectl.kubernetes.io/last-applied-configuration")


class PolicyKind(NamedTuple):
    name: str
    path: str
    about: str
    example: Obj

    @property
    def plural(self) -> str:
        return self.path.rpartition("/")[2]


NODE = PolicyKind(
    "NodePolicy",
    names.NODE_POLICIES,
    "The agent's thresholds and the overcommit ratios, by node.",
    {"nodeSelector": {"matchLabels": {"pool": "general"}}, "overcommit": {"cpu": {"ratio": 1.5}}},
)
PLACEMENT = PolicyKind(
    "PlacementPolicy",
    names.PLACEMENT_POLICIES,
    "Where an application's pods may run.",
    {"namespaces": ["shop-*"], "spread": {"by": "topology.kubernetes.io/zone"}},
)
QUOTA = PolicyKind(
    "Quota",
    names.QUOTAS,
    "The budget of one product.",
    {"namespaces": ["team"], "reserved": {"cpu": "10", "memory": "40Gi"}, "max": {"cpu": "20"}},
)
KINDS = {kind.plural: kind for kind in (NODE, PLACEMENT, QUOTA)}


class AgentRules(NamedTuple):
    """The agent's own parser, which is handed in because this package does not import the agent."""

    check: Callable[[dict[str, Any]], object]  # of a policy's `agent`; raises ValueError
    defaults: Mapping[str, object]  # by dotted key


class _StrictLoader(Loader):
    """The editor also refuses what is more likely a mistake than meant."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH or self.check_event(yaml.AliasEvent):
            what = "it is nested too deeply" if self.depth > MAX_DEPTH else "aliases are not supported"
            raise yaml.MarkedYAMLError(problem=what, problem_mark=self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """YAML's libraries keep the last of two equal keys, and say nothing."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, str) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(key.value if isinstance(key.value, str) else None)
        return super().construct_mapping(node, deep)


def text_of(spec: Obj) -> str:
    return as_yaml([spec])


def parse(kind: PolicyKind, name: str, text: str) -> Obj:
    """The spec alone."""
    return parse_manifest(kind, name, text)[0]


def parse_manifest(kind: PolicyKind, name: str, text: str) -> tuple[Obj, Obj]:
    """The spec, and the metadata to set. The text is a spec, or a whole manifest of that kind and name."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"the text is longer than {MAX_CHARACTERS >> 10} KiB")
    try:
        found = json.loads(
            json.dumps(yaml.load(text, _StrictLoader), allow_nan=False, ensure_ascii=False).encode()
        )
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"line {line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError):
        raise InputError("the text holds a character or a value that Kubernetes cannot store") from None
    metadata: Obj = {}
    if isinstance(found, dict) and "spec" in found:
        if not isinstance(metadata := found.get("metadata") or {}, dict):
            raise InputError("metadata: expected fields like `name` and `labels`")
        if (pasted := found.get("kind", kind.name)) != kind.name:
            raise InputError(f"kind: the manifest says {pasted!r:.80}, but you are editing a {kind.name}")
        if (pasted := metadata.get("name", name)) != name:
            raise InputError(f"metadata.name: the manifest says {pasted!r:.80}, but you are editing {name!r}")
        found = found["spec"]
    if not isinstance(found, dict):
        raise InputError("expected the fields of a spec, each on a line like `priority: 10`")
    return found, _labels_and_annotations(metadata)


def _labels_and_annotations(metadata: Obj) -> Obj:
    if others := sorted(metadata.keys() - {"name", *SETTABLE, *_SET_BY_THE_SERVER}):
        raise InputError(f"metadata.{others[0]}: the editor sets only labels and annotations, so remove this")
    found = {}
    for part in SETTABLE:
        pairs = metadata.get(part) or {}
        if not (isinstance(pairs, dict) and all(isinstance(value, str) for value in pairs.values())):
            raise InputError(f"metadata.{part}: expected lines like `team: shop`, with numbers in quotes")
        found[part] = {key: value for key, value in pairs.items() if key not in _BOOKKEEPING}
    return {part: pairs for part, pairs in found.items() if pairs}


def check(kind: PolicyKind, name: str, spec: Obj, rules: AgentRules) -> list[str]:
    """Raises InputError, or gives the doubts that only a node's own settings could settle."""
    try:
        object_name(name)
    except ValueError:
        raise InputError(
            "a name has lower-case letters, digits, - and . and ends with neither of those"
        ) from None
    try:
        if kind is QUOTA:
            product_of({"metadata": {"name": name}, "spec": spec})
        else:
            convert_spec(spec, NodePolicySpec if kind is NODE else PlacementPolicySpec)
    except ValueError as error:
        raise InputError(str(error)) from None
    tables = spec.get("agent") or {} if kind is NODE else {}
    return [doubt for section, table in tables.items() if (doubt := _doubt(section, table, rules))]


def _doubt(section: str, table: Obj, rules: AgentRules) -> str | None:
    try:
        rules.check({section: table})
    except ValueError as error:
        named = {word for word in re.findall(r"\w+", str(error)) if f"{section}.{word}" in rules.defaults}
        if not (str(error).startswith(f"{section}: ") and (unset := named - table.keys())):
            raise InputError(f"spec.agent.{error}") from None
        return (
            f"An agent with the default {min(unset)} would refuse the whole policy and keep its old "
            f"settings ({error}). Set both here."
        )
    return None
