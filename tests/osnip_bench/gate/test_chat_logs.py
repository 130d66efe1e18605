"""A baseline of a chat log keeps the roles that it recorded."""

import json

import pytest

from osnip_bench import check, update_baseline


@pytest.mark.parametrize(("recorded", "kept"), [(None, "user"), ("human,system", "system,user")])
def test_a_baseline_from_before_conversations_is_checked_and_updated_with_its_roles(tmp_path, recorded, kept):
    turns = [{"role": role, "content": f"Write to {role}@example.org"} for role in ("system", "user", "assistant")]
    (data := tmp_path / "log.jsonl").write_text(json.dumps({"messages": turns}))
    update_baseline(path := tmp_path / "b.json", "none", "read", data=str(data), progress=False)
    assert check(path, progress=False)
    stored = json.loads(path.read_text())
    for record in stored["records"]:
        assert record["spec"]["data"].pop("roles") == "all" and record["spec"]["data"].pop("conversations") == 1
        record["spec"]["data"] |= {"roles": recorded} if recorded else {}
    path.write_text(json.dumps(stored))
    verdict = check(path, progress=False)
    assert not verdict and "now read as conversations" in verdict.cells[0].changes[0]
    update = update_baseline(path, progress=False)
    assert update.changed and not update.added and check(path, progress=False)
    assert {record["spec"]["data"]["roles"] for record in json.loads(path.read_text())["records"]} == {kept}
