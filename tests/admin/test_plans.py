"""Plans, and assigning tenants to them."""

import pytest

from harness.clients import bodies, receive, sqs_client
from harness.node import Node
from harness.process import wait_for
from harness.tenants import command, data, send

CLEAN = "tenant,plan\nacme,gold\n007,free\n"


def assignments(node):
    return {one["tenant"]: one["plan"] for one in data(node, "plans", "tenants")["assignments"]}


def assign(node, path, content, code=0):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return command(node, "tenants", "assign", f"--file={path}", code=code)


@pytest.fixture
def node(start):
    node = start()
    command(node, "plans", "set", "gold", "max-in-flight=3")
    command(node, "plans", "set", "free", "max-in-flight=1")
    return node


def test_a_tenants_own_tag_beats_its_plan_which_beats_the_queues_default(node):
    sqs = sqs_client(node)
    tags = {"fairtail:max-in-flight": "2", "fairtail:max-in-flight:own": "4"}
    sqs.create_queue(QueueName="jobs", tags=tags)
    for tenant in ["own", "planned", "plain"] * 5:
        send(sqs, "jobs", tenant, tenant)
    for tenant in ["own", "planned"]:
        command(node, "tenants", "assign", tenant, "gold")
    held = sorted(bodies(receive(sqs, "jobs")))
    assert held == ["own"] * 4 + ["plain"] * 2 + ["planned"] * 3
    command(node, "plans", "set", "gold", "max-in-flight=4")
    assert bodies(receive(sqs, "jobs", WaitTimeSeconds=2)) == ["planned"]


def test_a_million_assignments_hold_and_survive_a_crash(node, tmp_path):
    rows = "".join(f"customer-{n},{'gold' if n % 10 else 'free'}\n" for n in range(1_000_000))
    assert "assigned: 1000000," in assign(node, tmp_path / "all.csv", f"tenant,plan\n{rows}")
    assert "1000000" in command(node, "tenants", "assign", "one-more", "gold", code=1).replace(
        ",", ""
    )
    node.kill()
    sqs = sqs_client(node.start())
    plans = data(node, "plans", "list")["plans"]
    assert {plan["name"]: plan["tenants"] for plan in plans} == {"free": 100_000, "gold": 900_000}
    sqs.create_queue(QueueName="jobs")
    for tenant in ["customer-999990", "customer-999999"] * 4:
        send(sqs, "jobs", tenant, tenant)
    assert sorted(bodies(receive(sqs, "jobs"))) == ["customer-999990"] + ["customer-999999"] * 3


def test_a_file_means_the_same_however_it_is_saved(node, tmp_path):
    for content in [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").rstrip(),
        'Exported\n\nPlan,Seats,TENANT\n"gold",5, acme \n,,\nfree,1,007\n',
    ]:
        assign(node, tmp_path / "plans.csv", content)
        assert assignments(node) == {"acme": "gold", "007": "free"}
        assign(node, tmp_path / "plans.csv", "tenant,plan\nacme,\n007,\n")
        assert assignments(node) == {}


def test_a_wrong_file_is_refused_with_its_cause_and_changes_nothing(node, tmp_path):
    for content, cause in {
        CLEAN + "late,glod\n": 'line 4: there is no plan "glod"; the nearest is "gold"',
        CLEAN + "acme,free\n": 'line 4: "acme" has another plan',
        CLEAN + "two words,free\n": "line 4",
        CLEAN + "big/*,free\n": "line 4",
        CLEAN + "late\n": "line 4: a cell is missing",
        "customer,tier\nacme,gold\n": 'starts with "customer,tier"',
        CLEAN.encode("utf-16"): "not UTF-8",
    }.items():
        assert cause in assign(node, tmp_path / "plans.csv", content, code=2)
    assert assignments(node) == {}


def test_a_wrong_plan_is_refused_and_one_in_use_stays(node):
    before = data(node, "plans", "list")
    for setting in ["wieght=2", "weight=0", "isolation=fair", "backoff=soon", "weight:acme=2"]:
        key = setting.partition("=")[0]
        assert key in command(node, "plans", "set", "gold", "send-rate=5", setting, code=2)
    assert "silver" in command(node, "tenants", "assign", "acme", "silver", code=3)
    assert data(node, "plans", "list") == before
    command(node, "tenants", "assign", "acme", "gold")
    command(node, "plans", "delete", "gold", code=1)
    command(node, "tenants", "unassign", "acme")
    command(node, "plans", "delete", "gold")
    command(node, "plans", "show", "gold", code=3)


def test_a_restart_keeps_live_changes_until_the_file_changes(start, tmp_path):
    def declare(weight):
        plan = f'[[plans]]\nname = "gold"\nweight = {weight}\ntenants = ["acme"]\n'
        queue = f'[[queues]]\nname = "jobs"\ntags = {{ "fairtail:weight" = {weight} }}\n'
        config.write_text(plan + queue)

    def weights():
        shown = [data(node, "plans", "show", "gold"), data(node, "queues", "show", "jobs")]
        return [one["policy"]["weight"] for one in shown]

    config = tmp_path / "node.toml"
    declare(2)
    node = start(f"--config={config}")
    assert (weights(), assignments(node)) == (["2", "2"], {"acme": "gold"})
    command(node, "plans", "set", "gold", "weight=5")
    command(node, "queues", "policy", "set", "jobs", "weight=5")
    command(node, "tenants", "unassign", "acme")
    node.restart()
    assert (weights(), assignments(node)) == (["5", "5"], {})
    declare(3)
    node.restart()
    assert (weights(), assignments(node)) == (["3", "3"], {})

    config.write_text('[[plans]]\nname = "gold"\nwieght = 2\n')
    refusal = Node(tmp_path / "other", f"--config={config}").refusal()
    assert "line 3" in refusal and '"weight"' in refusal


def test_plans_and_pauses_reach_every_node_and_outlive_each(cluster):
    first, second, third = cluster.grow(3).nodes
    queues = [f"jobs-{n}" for n in range(6)]
    command(first, "plans", "set", "free", "max-in-flight=1")
    command(second, "tenants", "assign", "limited", "free")
    command(third, "tenants", "pause", "*", "paused")
    sqs = sqs_client(second)
    for queue in queues:
        sqs.create_queue(QueueName=queue)
        for tenant in ["limited", "paused"] * 2:
            send(sqs, queue, tenant, tenant)
    cluster.lose(first)
    for queue in queues:
        assert bodies(receive(sqs, queue, WaitTimeSeconds=20)) == ["limited"]
    command(third, "tenants", "resume", "*", "paused")
    for queue in queues:
        assert wait_for(lambda q=queue: bodies(receive(sqs, q))) == ["paused"] * 2
