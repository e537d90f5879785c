"""Drafts, their effect, and the record of changes."""

import asyncio
import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slackwater_cli.savings.policy_check import RULES
from slackwater_core.api.nodes import Nodes
from slackwater_core.api.quotas import Quotas
from slackwater_core.errors import InputError
from slackwater_core.kube.client import KubeError
from slackwater_insight.dashboard.policies import drafts
from slackwater_insight.dashboard.policies.audit_log import AuditLog
from slackwater_insight.dashboard.policies.drafts import NODE, PLACEMENT, QUOTA
from slackwater_insight.dashboard.policies.editor import Conflict, Draft, Editor, revision
from slackwater_insight.sample.cluster import SampleCluster
from slackwater_insight.sample.policies import SPECS, SamplePolicyStore
from slackwater_insight.sample.servers import SampleServers

SCENE = SampleCluster(1.8e9)
SERVERS = SampleServers(SCENE, SamplePolicyStore(SCENE))
WORDS = "priority agent memory cpu evict_above overcommit ratio namespaces hosts reserved 50% y 08 1e3"
LEAVES = (
    st.none() | st.booleans() | st.integers(-1, 30) | st.sampled_from(WORDS.split()) | st.text(max_size=4)
)
TABLES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS.split()), inner),
    max_leaves=6,
)


@pytest.fixture
def editor(tmp_path):
    return Editor(SamplePolicyStore(SCENE), AuditLog(tmp_path / "state"), RULES)


def draft_of(editor, kind, name, text):
    base = revision(editor.cluster.stored[kind.name].get(name))
    return Draft(kind, name, base, None if text is None else drafts.parse(kind, name, text))


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (NODE, "priority: 1\npriority: 2", "line 2: priority is given twice"),
        (NODE, "a: &a [1]\nb: *a", "line 2: aliases are not supported"),
        (NODE, "[" * 5000, "nested too deeply"),
        (NODE, "agent:\n\tcpu: 1", "line 2"),
        (NODE, "priority: .nan", "cannot store"),
        (NODE, "priority: !!binary aGk=", "cannot store"),
        (PLACEMENT, r'namespaces: ["\ud800"]', "cannot store"),
        (NODE, "priority: !!set [1]", "cannot store"),
        (NODE, "priority: !!python/name:os.system", "line 1"),
        (NODE, "", "expected the fields of a spec"),
        (NODE, "kind: Quota\nspec: {}", "kind: the manifest says 'Quota', but you are editing a NodePolicy"),
        (NODE, "metadata: {name: A}\nspec: {}", "name: the manifest says 'A', but you are editing 'a'"),
        (NODE, "metadata: {lables: {a: b}}\nspec: {}", "metadata.lables: the editor sets only labels"),
        (NODE, "metadata: {labels: {a: 1}}\nspec: {}", "metadata.labels: expected lines like"),
        (NODE, "observeonly: true", "unknown field `observeonly`"),
        (
            NODE,
            "agent: {eviction: {command: [/bin/sh]}}",
            "eviction.command is not a key that a policy may set",
        ),
        (NODE, "agent: {cpu: {low_floor: 50%, host_quota: 40%}}", "low_floor is larger than host_quota"),
        (NODE, "nodeSelector: {matchLabels: {gpu: true}}", "expected `str`, got `bool`"),
        (PLACEMENT, "namespaces: [a]\ndedicated: true", "dedicated needs hosts"),
        (QUOTA, "namespaces: [a]\nreserved: {cpu: 3}\nmax: {cpu: 2}", "above its max of 2"),
    ],
)
def test_a_slip_is_named(kind, text, expected):
    with pytest.raises(InputError) as refusal:
        drafts.check(kind, "a", drafts.parse(kind, "a", text), RULES)
    assert expected in str(refusal.value)


def test_a_whole_manifest_and_each_example_are_taken():
    assert drafts.parse(
        NODE, "a", "\ufeff---\nkind: NodePolicy\nmetadata: {name: a}\nspec: {priority: 1}"
    ) == {"priority": 1}
    assert [drafts.check(kind, "a", kind.example, RULES) for kind in drafts.KINDS.values()] == [[]] * 3


@given(
    st.sampled_from([NODE, PLACEMENT, QUOTA]),
    st.dictionaries(st.sampled_from(WORDS.split()), TABLES, max_size=2),
)
def test_any_spec_survives_the_editor_and_is_taken_or_refused_in_words(kind, spec):
    assert drafts.parse(kind, "a", drafts.text_of(spec)) == spec
    with contextlib.suppress(InputError):
        drafts.check(kind, "a", spec, RULES)


@pytest.mark.parametrize(
    ("kind", "name", "text", "expected"),
    [
        (NODE, "general", None, ["from 1,872 to 1,248 cores", "pods already request more CPU"]),
        (
            NODE,
            "all",
            "priority: 5",
            ["On 42 of those it does not apply, since general, legacy ranks higher"],
        ),
        (NODE, "all", "priority: 50\nobserveOnly: true", ["On 51 nodes the agent undoes its limits"]),
        (NODE, "default", "overcommit: {cpu: {ratio: 2}}", ["on 3 dedicated nodes", "only if overcommit is"]),
        (
            NODE,
            "none",
            "nodeSelector: {matchLabels: {a: b}}",
            ["No node has the labels", "No node's settings change"],
        ),
        (
            NODE,
            "default",
            "agent: {memory: {evict_above: 2%, evict_until: 1%}}",
            ["begin at once on 11 nodes"],
        ),
        (
            NODE,
            "default",
            "agent: {memory: {evict_above: 80%}}",
            ["with the default evict_until would refuse"],
        ),
        (NODE, "default", "agent: {cpu: {host_quota: 75%}}", ["up to 96 cores fewer"]),
        (
            NODE,
            "default",
            "overcommit: {memory: {ratio: 2, dynamic: true}}",
            ["as the forecast allows", "kernel kills"],
        ),
        (
            PLACEMENT,
            "shop",
            "namespaces: [shop-web]\nhosts: [gone]",
            ["would stay pending", "no node gone", "of 15 pods"],
        ),
        (
            PLACEMENT,
            "a",
            "namespaces: [search]\nsurviveLossOf: rack",
            ["govern 57 pods", "two values of the label rack"],
        ),
        (QUOTA, "search", "namespaces: [search]\nmax: {cpu: 100}", ["It uses cpu 290, above the new max"]),
        (
            QUOTA,
            "a",
            "namespaces: [ads]\nreserved: {cpu: 400}",
            ["The Quota ads has ads too", "cpu 1770 of 1680"],
        ),
    ],
)
def test_a_preview_tells_the_effect_and_changes_nothing(editor, kind, name, text, expected):
    async def previewed():
        loads = {view.name: view for view in (await SERVERS.get("/api/v1/nodes", Nodes)).nodes}
        quotas = await SERVERS.get("/api/v1/quotas", Quotas)
        return (await editor.preview(draft_of(editor, kind, name, text), "ed", loads, quotas)).effect

    effect = asyncio.run(previewed())
    said = " ".join(effect.facts + effect.cautions)
    assert [words for words in expected if words not in said] == [], said
    assert {name: one["spec"] for name, one in editor.cluster.stored[kind.name].items()} == SPECS[kind.name]
    assert not editor.record.path.exists()


def apply(editor, draft):
    return asyncio.run(editor.apply(draft, "ed", "127.0.0.1", ""))


def test_of_two_who_opened_the_same_version_one_wins(editor):
    first, second = (draft_of(editor, NODE, "legacy", f"priority: {at}") for at in (1, 2))

    async def both():
        return await asyncio.gather(
            *(editor.apply(one, "ed", "", "") for one in (first, second)), return_exceptions=True
        )

    assert isinstance(asyncio.run(both())[1], Conflict)
    assert [change.after for change in editor.record.read()[0]] == [{"priority": 1}]


def test_what_cannot_be_recorded_is_not_changed(editor):
    editor.record.path.parent.touch()
    with pytest.raises(InputError, match=r"insight\.state_dir"):
        apply(editor, draft_of(editor, NODE, "legacy", None))
    assert "legacy" in editor.cluster.stored[NODE.name]


@pytest.mark.parametrize(("status", "outcome"), [(0, "unknown"), (504, "unknown"), (403, "refused")])
def test_a_write_without_an_answer_is_not_called_refused(editor, monkeypatch, status, outcome):
    async def write(kind, policy, is_dry_run):
        if not is_dry_run:
            raise KubeError(status, "no")
        return policy

    monkeypatch.setattr(editor.cluster, "write", write)
    with pytest.raises(KubeError):
        apply(editor, draft_of(editor, NODE, "legacy", "priority: 1"))
    assert [change.outcome for change in editor.record.read()[0]] == [outcome]


def test_the_record_outlives_a_torn_line_and_counts_those_of_a_later_version(editor):
    apply(editor, draft_of(editor, NODE, "a", "priority: 1"))
    line = json.loads(editor.record.path.read_text().splitlines()[0])
    with editor.record.path.open("a") as file:
        file.write(json.dumps(line | {"version": 2, "id": "later"}) + '\n{"version": 1, "id": "to')
    apply(editor, draft_of(editor, NODE, "a", None))
    changes, unread = AuditLog(editor.record.path.parent).read()
    assert ([(one.verb, one.outcome) for one in changes], unread) == (
        [("deleted", "done"), ("created", "done")],
        2,
    )
