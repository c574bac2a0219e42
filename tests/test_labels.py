"""Tags, notes and parents: what lets a team share a library."""

from datetime import UTC, datetime

import pytest

import distrl
from tests.conftest import QUICK, answer, invoke

pytestmark = pytest.mark.usefixtures("no_pages")
SMALL = ["--inline", "--settings", "quick.yaml"]


def test_entries_are_labelled_and_found_by_name_and_tag(library):
    note = "[bold]Bench 2[/bold], après révision"
    (row,) = answer("add", "CartPole-v1", "--tag", "lab", "--tag", "v 2", "--note", note, *SMALL)
    assert (row["tags"], row["note"], row["parents"]) == (["lab", "v 2"], note, [])
    assert abs(datetime.fromisoformat(row["added"]) - datetime.now(UTC)).total_seconds() < 600
    assert row["seconds"] > 0 and row["source_steps"] > 2000
    library.add("Pendulum-v1", tag="lab", settings=QUICK)
    assert list(library.list(tag="lab")["name"]) == ["CartPole-v1", "Pendulum-v1"]
    assert [row["name"] for row in answer("list", "--tag", "lab", "--tag", "v 2")] == [
        "CartPole-v1"
    ]
    assert [row["name"] for row in answer("list", "*a*", "--tag", "lab")] == ["CartPole-v1"]
    assert note in invoke("list", "Cart*").stdout
    assert "No entry" in invoke("list", "--tag", "none").stdout
    ranked = library.rank("pole", source="tag:lab", exclude="tag:v 2", settings=QUICK)
    assert list(ranked.source) == ["Pendulum-v1"]
    with pytest.raises(distrl.InputError, match="No source matches 'tag:none'"):
        library.rank("pole", source="tag:none")


@pytest.mark.parametrize(
    "labels",
    [{"tag": ""}, {"tag": " a"}, {"tag": [1]}, {"tag": "a\nb"}, {"note": "x" * 10_001}],
    ids=list("abcde"),
)
def test_a_bad_label_is_refused_before_any_work(empty, labels):
    with pytest.raises(distrl.InputError, match=r"A (tag|note)"):
        empty.add("CartPole-v1", **labels)


def test_labels_without_an_entry_to_bear_them_are_refused(library):
    with pytest.raises(distrl.InputError, match="--add-as"):
        library.transfer("CartPole-v1", tag="lab")


def test_a_chain_of_tasks_can_be_followed(library):
    for name, parent, force in (("middle", "car", 0.0011), ("last", "middle", 0.0012)):
        task = distrl.Task("distrl/MountainCar-v0", {"force": force})
        library.transfer(
            task,
            budget=1000,
            source=parent,
            add_as=name,
            tag="chain",
            settings=QUICK | {"family_updates": 2000},
        )
    last = library.show("last")
    assert (last["ancestors"], last["tags"]) == (["middle", "car"], ["chain"])
    assert last["parents"][0]["content_hash"] == library.show("middle")["content_hash"]
    assert "last was learned from middle" in invoke("list").stdout
    library.remove("middle")
    assert library.show("last")["ancestors"] == ["middle"]
