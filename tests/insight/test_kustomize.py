"""`recommend --kustomize`: what it keeps, leaves out and refuses. tests/kube builds and applies its files."""

import contextlib
import time

import psutil
import pytest
import yaml

from harness.faults import disk_failing
from harness.kube_objects import container, namespaced, pod, write_objects
from slackwater_cli.main import main
from tests.insight.usage import row, tide, usage_of, write_usage

ROOMY = [container(2, "1Gi", name) for name in ("first", "second", "last")]


@pytest.fixture
def recommend(tmp_path, capsys):
    def run(measured, containers=ROOMY, has_template=True, owner="Deployment/web", fault=None):
        rows = {
            name if name.startswith("default/") else f"shop/{name}": row(tide(0.2, 0.5, 7))
            for name in measured
        }
        usage = write_usage(tmp_path / "usage.csv", usage_of(rows, int(time.time()) // 300 * 300))
        template = namespaced("Deployment", "shop/web", {"template": {"spec": {"containers": containers}}})
        objects = [pod("shop/web", owner=owner, containers=containers), *[template] * has_template]
        objects = write_objects(tmp_path / "objects.json", objects)
        arguments = ("recommend", "--usage", usage, "--objects", objects, "--kustomize", tmp_path / "advice")
        with fault or contextlib.nullcontext():
            return main(list(map(str, arguments))), "".join(capsys.readouterr())

    return run


def test_a_later_run_adds_to_a_patch_and_a_deleted_one_leaves_the_component(recommend, tmp_path):
    path = tmp_path / "advice/shop/deployment-web.yaml"

    def sized():
        entries = yaml.safe_load(path.read_text())["spec"]["template"]["spec"]["containers"]
        return [(one["name"], "resources" in one) for one in entries]

    recommend(["deployment/web/second"])
    assert sized() == [("first", False), ("second", True)]
    recommend(["deployment/web/first"])
    assert sized() == [("first", True), ("second", True)]
    path.unlink()
    recommend(["deployment/other"])
    assert yaml.safe_load(path.with_name("kustomization.yaml").read_text())["patches"] == []


def test_a_patch_spares_a_namesake_in_default(recommend, tmp_path):
    def target():
        [patch] = yaml.safe_load((tmp_path / "advice/shop/kustomization.yaml").read_text())["patches"]
        return patch["target"]["namespace"]

    recommend(["deployment/web/first"])
    assert target() == "shop|default"
    recommend(["deployment/web/first", "default/deployment/web"])
    assert target() == "shop"


def test_what_could_not_be_applied_safely_is_left_out_with_a_note(recommend, tmp_path):
    assert "order of its containers is unknown" in recommend(["deployment/web/second"], has_template=False)[1]
    assert "has no controller" in recommend(["pod/web"], ROOMY[:1], has_template=False, owner=None)[1]
    assert not (tmp_path / "advice").exists()
    recommend(["deployment/web"], ROOMY[:1], has_template=False)
    assert (tmp_path / "advice/shop/deployment-web.yaml").exists()


@pytest.mark.parametrize("name", ["kustomization.yaml", "deployment-web.yaml"])
def test_a_file_that_it_did_not_write_is_never_replaced(recommend, tmp_path, name):
    path = tmp_path / "advice/shop" / name
    path.parent.mkdir(parents=True)
    path.write_text("resources: []\n")
    code, said = recommend(["deployment/web/first"])
    assert code == 2
    assert "did not write it" in said
    assert {one: one.read_text() for one in path.parent.iterdir()} == {path: "resources: []\n"}


def test_a_failing_disk_leaves_the_earlier_patches_whole(recommend, tmp_path):
    def files():
        return {path: path.read_text() for path in (tmp_path / "advice/shop").iterdir()}

    recommend(["deployment/web/second"])
    before = files()
    code, said = recommend(["deployment/web/first"], fault=disk_failing(psutil.Process()))
    assert (code, files()) == (2, before)
    assert f"cannot write {tmp_path / 'advice'}: File too large" in said
