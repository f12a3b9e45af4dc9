"""Users for a node, and requests made as one of them."""

import base64
import http.client
import json
import subprocess
from pathlib import Path
from typing import Any

from harness.node import Node
from harness.process import built

# A name and its secret.
Login = tuple[str, str]

# Every secret holds this, so that one search finds any that has leaked.
MARK = "hush-hush"


def login(name: str) -> Login:
    return name, f"{name}/{MARK}+é:"


def user(name: str, *allow: str, **fields: Any) -> dict[str, Any]:
    return {"name": name, "secret": login(name)[1], "allow": list(allow)} | fields


OPS = login("ops")
ADMIN = user("ops", "admin")


def config_of(directory: Path, *users: dict[str, Any]) -> str:
    """Writes a file, and returns the flag that names it."""
    path = directory / "users.toml"
    tables = ("".join(f"{k} = {json.dumps(v)}\n" for k, v in one.items()) for one in users)
    path.write_text("".join(f"[[users]]\n{table}" for table in tables))
    return f"--config={path}"


def exchange(
    url: str,
    method: str,
    path: str,
    body: str | bytes | None = None,
    headers: dict[str, str] | None = None,
) -> Any:
    """Returns the response, with its `text`."""
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=30)
    connection.request(method, path, body, headers or {})
    response: Any = connection.getresponse()
    response.text = response.read().decode()
    connection.close()
    assert MARK not in response.text
    return response


def api(
    node: Node,
    who: Login | None,
    method: str,
    path: str,
    body: Any = None,
    headers: dict[str, str] | None = None,
) -> Any:
    headers = dict(headers or {})
    if who:
        headers["Authorization"] = "Basic " + base64.b64encode(":".join(who).encode()).decode()
    return exchange(node.admin_url, method, path, body and json.dumps(body), headers)


def cli(
    node: Node,
    *words: str,
    who: Login | None = OPS,
    stdin: str | None = None,
    code: int = 0,
    env: dict[str, str] | None = None,
) -> str:
    env = (env or {}) | ({"FAIRTAIL_USER": who[0], "FAIRTAIL_SECRET": who[1]} if who else {})
    command = [str(built("fairtail")), *words, f"--admin={node.admin_url}"]
    ended = subprocess.run(
        command, env=env, input=stdin, capture_output=True, text=True, timeout=60
    )
    assert ended.returncode == code, ended.stderr
    assert MARK not in ended.stdout + ended.stderr
    return (ended.stderr if code else ended.stdout).strip()


def is_authenticated(node: Node, who: Login) -> bool:
    """Whether the node knows the secret. The admin port answers 403 to a user that it knows."""
    return bool(api(node, who, "GET", "/api/v1/queues").status != 401)
