"""Users for a node, and requests made as one of them."""

import base64
import http.client
import json
import subprocess

from harness.process import built

# Every secret holds this, so that one search finds any that has leaked.
MARK = "hush-hush"


def login(name):
    return name, f"{name}/{MARK}+é:"


def user(name, *allow, **fields):
    return {"name": name, "secret": login(name)[1], "allow": list(allow)} | fields


OPS = login("ops")
ADMIN = user("ops", "admin")


def config_of(directory, *users):
    """Writes a file, and returns the flag that names it."""
    path = directory / "users.toml"
    tables = ("".join(f"{k} = {json.dumps(v)}\n" for k, v in one.items()) for one in users)
    path.write_text("".join(f"[[users]]\n{table}" for table in tables))
    return f"--config={path}"


def exchange(url, method, path, body=None, headers=None):
    """Returns the response, with its `text`."""
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=30)
    connection.request(method, path, body, headers or {})
    response = connection.getresponse()
    response.text = response.read().decode()
    connection.close()
    assert MARK not in response.text
    return response


def api(node, who, method, path, body=None, headers=None):
    headers = dict(headers or {})
    if who:
        headers["Authorization"] = "Basic " + base64.b64encode(":".join(who).encode()).decode()
    return exchange(node.admin_url, method, path, body and json.dumps(body), headers)


def cli(node, *words, who=OPS, stdin=None, code=0):
    env = {"FAIRTAIL_USER": who[0], "FAIRTAIL_SECRET": who[1]} if who else {}
    command = [built("fairtail"), *words, f"--admin={node.admin_url}"]
    ended = subprocess.run(
        command, env=env, input=stdin, capture_output=True, text=True, timeout=60
    )
    assert ended.returncode == code, ended.stderr
    assert MARK not in ended.stdout + ended.stderr
    return (ended.stderr if code else ended.stdout).strip()
