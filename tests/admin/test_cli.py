"""The commands, as a person at a terminal and a script use them."""

import contextlib
import http.server
import json
import os
import pty
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.logins import ADMIN, cli, config_of, login, user
from harness.node import ANY_PORTS
from harness.process import DUMMY_KEYS, built, stable_port, wait_for
from harness.sqs import Sqs

# Both forms of an escape sequence, a bell, a return, a delete, and three bidi controls.
STEERING = "\x1b\x9b\x07\r\x7f\u202e\u2066\u200f"
ODD_TENANT = "a/b?c&d=e%2F:+#"


def run(*words, code=0, **options):
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "env": DUMMY_KEYS} | options
    ended = subprocess.run(
        [built("fairtail"), *words], stderr=subprocess.PIPE, timeout=60, **options
    )
    assert ended.returncode == code, ended.stderr
    return (ended.stderr if code else ended.stdout or ended.stderr).decode()


def on_a_terminal(*words, typed=""):
    """Returns the exit code, and all that the terminal was sent."""
    ours, theirs = pty.openpty()
    ends = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    with subprocess.Popen([built("fairtail"), *words], env=DUMMY_KEYS, **ends) as process:
        os.close(theirs)
        os.write(ours, typed.encode())
        shown = b""
        with contextlib.suppress(OSError):
            while more := os.read(ours, 65536):
                shown += more
    os.close(ours)
    return process.returncode, shown.decode().replace("\r\n", "\n")


@pytest.fixture
def admin(node):
    return f"--admin={node.admin_url}"


@pytest.fixture
def sqs(node):
    return Sqs(node.sqs_address)


@pytest.fixture
def queue(admin, name):
    run("queues", "create", name, admin)
    return name


def data(*words):
    return json.loads(run(*words, "--json"))


def rows(table):
    heading, *lines = table.partition("\n\n")[0].splitlines()
    return [dict(zip(heading.split(), line.split(), strict=True)) for line in lines]


def test_a_queue_from_its_creation_to_its_deletion(admin, sqs, name):
    created = data("queues", "create", name, "isolation=shared", admin)
    assert created["policy"] == {"isolation": "shared"}
    sqs.send(name, [("acme", "job")] * 3)
    assert data("queues", "show", name, admin)["visible"] == 3
    shown = [line.split() for line in run("queues", "show", name, admin).splitlines()]
    assert ["visible:", "3"] in shown and ["policy:", "isolation=shared"] in shown

    def listed():
        [row] = rows(run("queues", "list", f"--prefix={name}", admin))
        return row["NAME"], row["ISOLATION"], row["VISIBLE"]

    wait_for(lambda: listed() == (name, "shared", "3"))
    assert data("queues", "purge", name, "--yes", admin) == {}
    assert sqs.receive(name) == []
    assert run("queues", "delete", name, "-y", admin) == f"deleted {name}\n"
    assert "no such queue" in run("queues", "show", name, admin, code=3)


def test_a_policy_is_tags_and_changes_whole_or_not_at_all(admin, sqs, queue):
    policy = "queues", "policy"
    run(*policy, "set", queue, "weight:a=b=3", "fairtail:dedicated=a=b", "max-age=5m", admin)
    run(*policy, "unset", queue, "max-age", admin)
    assert "not set" in run(*policy, "unset", queue, "wieght", admin, stdout=subprocess.DEVNULL)
    assert "a weight is" in run(*policy, "set", queue, "cells=2", "weight=lots", admin, code=2)
    assert data(*policy, "show", queue, admin) == {"weight:a=b": "3", "dedicated": "a=b"}
    assert {"KEY": "weight:a=b", "VALUE": "3"} in rows(run(*policy, "show", queue, admin))
    tags = sqs.call("ListQueueTags", QueueUrl=queue)["Tags"]
    assert tags == {"fairtail:weight:a=b": "3", "fairtail:dedicated": "a=b"}


def test_a_list_has_every_page_and_can_be_sorted(start):
    node, names = start("--durability=os"), [f"q{n:04}" for n in range(1003)]

    def create(some):
        sqs = Sqs(node.sqs_address)
        for name in some:
            sqs.call("CreateQueue", QueueName=name)

    with ThreadPoolExecutor() as pool:
        list(pool.map(create, [names[n::8] for n in range(8)]))
    Sqs(node.sqs_address).send(names[-1], [("acme", "job")])
    listing = "queues", "list", f"--admin={node.admin_url}"
    assert [row["name"] for row in data(*listing)["queues"]] == names
    wait_for(lambda: rows(run(*listing, "--sort=backlog"))[0]["NAME"] == names[-1])


def test_one_tenant_is_seen_limited_and_purged(admin, sqs, queue):
    sqs.send(queue, [(ODD_TENANT, f"job {n}") for n in range(5)] + [("quiet", "other")])
    tenant = queue, ODD_TENANT, admin

    def backlogs():
        return {row["TENANT"]: row["VISIBLE"] for row in rows(run("tenants", "list", queue, admin))}

    wait_for(lambda: backlogs() == {ODD_TENANT: "5", "quiet": "1"})
    peeked = data("tenants", "peek", *tenant, "--limit=2")["messages"]
    assert [message["body"] for message in peeked] == ["job 0", "job 1"]
    assert run("tenants", "peek", *tenant).splitlines()[5].endswith("job 4")

    run("tenants", "limit", *tenant, "--weight=2", "--send-rate=100")
    run("tenants", "limit", *tenant, "--clear", "--max-in-flight=2")
    taken = [m["Body"] for _ in range(4) for m in sqs.receive(queue, VisibilityTimeout=600)]
    assert sorted(taken) == ["job 0", "job 1", "other"]
    shown = data("tenants", "show", *tenant)
    assert (shown["visible"], shown["in-flight"]) == (3, 2)
    assert shown["policy"] == {"max-in-flight": "2"}

    assert run("tenants", "purge", *tenant, "--yes") == "purged 5 messages\n"
    assert data("tenants", "show", queue, "quiet", admin)["in-flight"] == 1


def test_one_tenants_dead_letters_go_back(admin, sqs, queue):
    source = f"{queue}-source"
    arn = f"arn:aws:sqs:us-east-1:000000000000:{queue}"
    policy = json.dumps({"deadLetterTargetArn": arn, "maxReceiveCount": 1})
    sqs.call("CreateQueue", QueueName=source, Attributes={"RedrivePolicy": policy})
    sqs.send(source, [("mended", "again"), ("broken", "stays")])

    def both_are_dead():
        sqs.receive(source, VisibilityTimeout=0)
        return data("queues", "show", queue, admin)["visible"] == 2

    wait_for(both_are_dead)
    assert run("tenants", "redrive", queue, "mended", admin) == "moving 1 message\n"
    assert [m["Body"] for m in wait_for(lambda: sqs.receive(source))] == ["again"]
    assert data("tenants", "show", queue, "broken", admin)["visible"] == 1


@pytest.mark.parametrize("deed", ["queues delete {}", "queues purge {}", "tenants purge {} acme"])
def test_destruction_needs_a_yes(admin, sqs, queue, deed):
    words = *deed.format(queue).split(), admin
    sqs.send(queue, [("acme", "job")])
    assert "--yes" in run(*words, code=2, stdin=None, input=b"y\n")
    for typed in "n\n", "\n":
        code, shown = on_a_terminal(*words, typed=typed)
        assert code == 1 and queue in shown and "[y/N]" in shown
    assert data("queues", "show", queue, admin)["visible"] == 1
    assert on_a_terminal(*words, typed="y\n")[0] == 0
    left = sqs.post("ReceiveMessage", json.dumps({"QueueUrl": queue}).encode())[1]
    assert "Messages" not in left


def test_the_exit_code_says_what_went_wrong(start, tmp_path):
    node = start(config_of(tmp_path, ADMIN, user("app", "send:jobs")))
    cli(node, "queues", "create", "jobs")
    cli(node, "users", "remove", "ops", code=1)
    cli(node, "queues", "create", "no spaces", code=2)
    cli(node, "tenants", "limit", "jobs", "acme", code=2)
    cli(node, "queues", "policy", "set", "jobs", "weight", code=2)
    cli(node, "tenants", "list", "absent", code=3)
    cli(node, "cluster", "drain", "7", code=3)
    cli(node, "queues", "list", who=None, code=4)
    cli(node, "queues", "list", who=login("app"), code=4)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        nowhere = f"--admin=127.0.0.1:{deaf.getsockname()[1]}"
        assert "--admin" in run("queues", "list", nowhere, code=5)
    assert "--admin" in run("queues", "list", f"--admin={node.sqs_address}", code=5)


def test_a_body_or_a_name_cannot_steer_the_terminal(admin, sqs, queue):
    body, stream = "ok é\n\x9b2J\r\x7f\u202e\u2066\u200f", queue + STEERING
    sqs.send(queue, [("acme", body)])
    run("streams", "create", stream, admin)
    peek, listing = ("tenants", "peek", queue, "acme"), ("streams", "list", f"--prefix={queue}")
    for words in peek, listing, ("streams", "show", stream), ("streams", "delete", stream):
        for form in [], ["--json"]:
            _, shown = on_a_terminal(*words, *form, admin, typed="n\n")
            assert "202e" in shown and not set(shown) & set(STEERING), ascii(shown)
    assert len(run(*peek, admin).splitlines()) == 2 and "ok é" in run(*peek, admin)
    assert data(*peek, admin)["messages"][0]["body"] == body
    assert data(*listing, admin)["streams"][0]["name"] == stream
    run("streams", "delete", stream, "--yes", admin)


def test_a_servers_error_cannot_steer_the_terminal():
    class Hostile(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(503)
            self.end_headers()
            self.wfile.write(json.dumps({"error": f"one\ntwo{STEERING}"}).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Hostile) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        code, shown = on_a_terminal("queues", "list", f"--admin=127.0.0.1:{server.server_port}")
    assert code == 5 and shown.startswith("fairtail: one two") and shown.count("\n") == 1
    assert not set(shown) & set(STEERING)


def test_a_closed_pipe_ends_quietly_and_a_full_disk_does_not(admin):
    reader, writer = os.pipe()
    os.close(reader)
    for words in "queues list", "users list --json", "cluster status":
        assert run(*words.split(), admin, stdout=writer) == ""
    assert run("completions", "bash", stdout=writer) == ""
    os.close(writer)
    with open("/dev/full", "w") as full:
        assert "cannot print" in run("queues", "list", admin, stdout=full, code=1)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ten", "tenants"),
        ("queues policy un", "unset"),
        ("tenants limit --max-i", "--max-in-flight"),
    ],
)
def test_bash_completes(typed, offered):
    script = """
        source <("$0" completions bash)
        read -ra spec <<< "$(complete -p fairtail)"
        COMP_WORDS=(fairtail "$@") COMP_CWORD=$#
        "${spec[-2]}" fairtail "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}"
    """
    command = ["bash", "-c", script, built("fairtail"), *typed.split()]
    assert subprocess.check_output(command, text=True, timeout=60).split() == [offered]


@pytest.mark.parametrize("shell", ["zsh", "fish", "elvish", "powershell"])
def test_other_shells_get_a_script(shell):
    assert "max-in-flight" in run("completions", shell)


def test_a_check_binds_writes_and_dials_nothing(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        file = tmp_path / "node.toml"
        file.write_text(
            f'data-dir = "{tmp_path}/data"\nsqs-listen = "{address}"\n'
            'object-store = "s3://bucket/prefix"\n[[queues]]\nname = "jobs"'
        )
        env = DUMMY_KEYS | {"AWS_ENDPOINT": f"http://{address}", "AWS_ALLOW_HTTP": "true"}
        assert "is valid" in run("config", "check", file, env=env)
        assert "is valid" in run("config", "check", env=env | {"FAIRTAIL_CONFIG": str(file)})
        taken.setblocking(False)
        with pytest.raises(BlockingIOError):
            taken.accept()
    assert list(tmp_path.iterdir()) == [file]
    for env in {}, {"FAIRTAIL_ADMIN": "127.0.0.1:1", "FAIRTAIL_CONFIG": ""}:
        assert "nothing to check" in run("config", "check", code=2, env=env)
    assert "are valid" in run("config", "check", env={"FAIRTAIL_DURABILITY": "os"})


def test_json_can_be_asked_for_by_a_variable(node):
    for word in "1", "yes", "true":
        said = run("queues", "list", f"--admin={node.admin_url}", env={"FAIRTAIL_JSON": word})
        assert "queues" in json.loads(said)


QUEUE = '[[queues]]\nname = "jobs"\n'
REDRIVE = (
    'attributes.RedrivePolicy = {deadLetterTargetArn = "arn:aws:sqs:us-east-1:000000000000:dead",'
    " maxReceiveCount = 1}"
)
DENYING = '[[queues]]\nname = "dead"\nattributes.RedriveAllowPolicy.redrivePermission = "denyAll"\n'
TWICE = f"127.0.0.1:{stable_port()}"
# The last line of each is the wrong one.
MISTAKES = [
    ('local-cash = "1GB"', '"local-cache"'),
    ("local-cache = 10GB", '"local-cache"'),
    ("tls.cert = 'a.pem'", '"tls-cert"'),
    ("limits = { max_logs = 5 }", '"max-logs"'),
    ("[queues]", "[[queues]]"),
    ("[[queues]]", "name is missing"),
    (QUEUE + "tag = {}", '"tags"'),
    (QUEUE + 'data-dir = "here"', "above the first table"),
    (QUEUE + "DelaySeconds = 5", "[queues.attributes]"),
    (QUEUE + "[queues.attributes]\nDelaySeconds = 5\nvisibility-timout = 5", '"VisibilityTimeout"'),
    (QUEUE + "[queues.attributes]\nDelaySeconds = 5\nVisibilityTimeout = -1", "from 0 to 43200"),
    (QUEUE + "[queues.tags]\nt = 'x'\n'fairtail:wieght:gold' = 3", '"fairtail:weight"'),
    (QUEUE + "[queues.tags]\n'fairtail:weight' = 1\n'fairtail:weight:a' = 'x'", "weight:a"),
    (QUEUE + "tags.'fairtail:shed-to' = 'late.fifo'", "FIFO"),
    (QUEUE + REDRIVE, "does not exist"),
    (DENYING + QUEUE + REDRIVE, "RedriveAllowPolicy"),
    ('[[users]]\nname = "ops"\nsecert = "hush"', '"secret"'),
    (f'sqs-listen = "{TWICE}"\nadmin-listen = "{TWICE}"', "--sqs-listen"),
    ('tls-key = "absent.key"\ntls-cert = "absent.pem"', "cannot read"),
    ('object-store = "tape:///store"', "s3://"),
    ('cluster-listen = "127.0.0.1:0"', "--object-store"),
    ('cluster-listen = "127.0.0.1:0"\ncluster-secret = "hush"', "too easy"),
]


@pytest.mark.parametrize(("text", "hint"), MISTAKES, ids=[hint for _, hint in MISTAKES])
def test_a_mistake_gets_its_file_line_and_key_from_check_and_serve(tmp_path, text, hint):
    lines = ["\ufeff# As Notepad saves it.", "", *text.splitlines()]
    (tmp_path / "node.toml").write_bytes("\r\n".join(lines).encode())
    checked = run("config", "check", "node.toml", cwd=tmp_path, code=2)
    assert checked.startswith(f"fairtail: node.toml, line {len(lines)}: ") and hint in checked
    assert "hush" not in checked
    ports = {
        key: at for key, at in ANY_PORTS.items() if key[9:].lower().replace("_", "-") not in text
    }
    assert (
        run("serve", "--config=node.toml", cwd=tmp_path, env=DUMMY_KEYS | ports, code=2) == checked
    )
    assert len(list(tmp_path.iterdir())) == 1


def test_a_check_takes_variables_and_flags_as_serve_does(tmp_path):
    (tmp_path / "node.toml").write_text('\nadmin-listen = "192.0.2.1:9325"')
    check = "config", "check", "node.toml"
    exposed = run(*check, cwd=tmp_path, code=2)
    assert "node.toml, line 2" in exposed and "[[users]]" in exposed
    run(*check, cwd=tmp_path, env={"FAIRTAIL_INSECURE": "true"})
    overridden = run(*check, "--", "--admin-listen=192.0.2.2:1", cwd=tmp_path, code=2)
    assert "192.0.2.2" in overridden and "line" not in overridden
    # A node that has run may have been given users since.
    (tmp_path / "fairtail-data" / "logs").mkdir(parents=True)
    assert "unless the node has users" in run(*check, cwd=tmp_path, stdout=subprocess.DEVNULL)


def test_a_file_in_another_encoding_gets_the_line(tmp_path):
    (tmp_path / "node.toml").write_bytes("\n# Zürich".encode("latin-1"))
    assert "line 2: this is not UTF-8" in run("config", "check", tmp_path / "node.toml", code=2)
