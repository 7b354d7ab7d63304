"""Listing, renaming and removing tables, and taking the obvious one."""

from dataclasses import replace
from pathlib import Path

from standins import CONDITIONS, FEW, TINY, rewrite, write_table

import lutnas

LITERT = replace(CONDITIONS, runtime="litert")


def own(ran):
    return [table for table in ran.json if not table["bundled"]]


def test_a_listing_has_age_kind_and_error(cli, profiled, first_profile):
    [table] = own(cli("tables", "--json"))
    assert (table["kind"], table["mape"]) == ("measured", first_profile[0].mape)
    listing = cli("tables").out
    assert all(word in listing for word in ("measured", "age", profiled.name))


def test_a_renamed_table_keeps_its_history_and_its_searches(cli, profiled, store):
    arch = lutnas.search("cpu", "1s", space=TINY, out="best", score="macs").arch
    before, history = lutnas.predict("cpu", arch), next(store.glob("history/*")).read_bytes()
    assert [table["name"] for table in own(cli("tables", "rename", "cpu", "a/b", "--json"))] == [
        "a/b"
    ]
    assert lutnas.predict("a/b", arch) == before
    assert [path.read_bytes() for path in store.glob("history/a*")] == [history]
    assert {row["device"] for row in lutnas.export(rows="candidates")} == {"a/b"}


def test_removing_sets_one_aside_and_never_guesses(cli, store):
    path = write_table(store, space=FEW, resolution=16)
    write_table(store, space=FEW, resolution=16, conditions=LITERT)
    write_table(store, "other", FEW, 16)
    data = path.read_bytes()
    assert "Several tables" in cli("tables", "remove", "standin").err
    assert "already" in cli("tables", "rename", path, "other").err
    ran = cli("tables", "remove", "standin", "--runtime", "onnxruntime", "--json")
    assert (len(own(ran)), (store / "removed" / path.name).read_bytes()) == (2, data)
    assert str(Path("removed", path.name)) in ran.err
    assert cli("tables", "drop", "other").status == 2


def test_the_obvious_table_is_taken_and_named(cli, store):
    def exported():
        ran = cli("export", "--device", "standin", "--json")
        return ran.err if ran.status else ran.err.partition("this takes standin: ")[2]

    def date(path, year):
        rewrite(
            path, lambda line: ("format" in line and line.update(created=f"{year}-01-01")) or None
        )

    write_table(store, space=FEW, resolution=16)
    date(write_table(store, space=FEW, resolution=16, conditions=LITERT), 2029)
    assert "onnxruntime" in exported()
    newer = write_table(store, space=TINY, resolution=16)
    assert "Several tables" in exported()
    date(newer, 2027)
    assert exported().startswith("tiny")
    rewrite(newer, lambda line: line.get("type") != "done")
    assert exported().startswith("few")
