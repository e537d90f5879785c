"""Real servers in a sandbox's cgroup, and a client beside the sandbox that times their requests."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.support import need_program
from slackwater_demo import sources
from slackwater_demo.agent_process import free_port

SCRIPT = [sys.executable, str(Path(__file__).with_name("request_client.py"))]
PAGE_BYTES = 48 << 10
NGINX_CONFIG = """daemon off; worker_processes 1; pid nginx.pid; error_log stderr;
events {{}}
http {{
  access_log off; keepalive_requests 100000000; gzip on; gzip_types *;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
  uwsgi_temp_path tmp; scgi_temp_path tmp;
  server {{ listen 127.0.0.1:{port} {tls}; root {root}; }}
}}
"""


def redis(sandbox, cgroup, is_unix=False, flags=()):
    """Each of these returns its address."""
    address = str(sandbox.directory / f"{free_port()}.sock" if is_unix else free_port())
    listen = (
        ["--port", "0", "--unixsocket", address] if is_unix else ["--bind", "127.0.0.1", "--port", address]
    )
    command = [need_program("redis-server"), *listen, "--save", "", *flags]
    sandbox.spawn(cgroup, command, stdout=subprocess.DEVNULL)
    return address


def nginx(sandbox, cgroup, is_tls=False):
    """It compresses one page for each request."""
    home = Path(tempfile.mkdtemp(dir=sandbox.directory))
    sandbox.directory.chmod(0o711)  # the worker is not root
    home.chmod(0o711)
    tls = ""
    if is_tls:
        files = ["-keyout", str(home / "key"), "-out", str(home / "cert")]
        sandbox.run(None, [need_program("openssl"), "req", "-x509", "-nodes", "-subj", "/CN=a", *files])
        tls = "ssl; ssl_protocols TLSv1.3; ssl_certificate cert; ssl_certificate_key key"
    port = free_port()
    root = sources.text_files(home / "www", 1, PAGE_BYTES)
    (home / "nginx.conf").write_text(NGINX_CONFIG.format(port=port, tls=tls, root=root))
    sandbox.spawn(cgroup, [need_program("nginx"), "-p", str(home), "-c", "nginx.conf", "-e", "stderr"])
    return str(port)


def sleeper(sandbox, cgroup, seconds, protocol="lines"):
    port = str(free_port())
    sandbox.spawn(cgroup, [*SCRIPT, "serve", protocol, port, str(seconds)])
    return port


class Client:
    def __init__(self, sandbox, protocol, address, seconds, requests_per_s, cgroup=None):
        command = [*SCRIPT, "client", protocol, address, str(seconds), str(requests_per_s)]
        self._process = sandbox.spawn(cgroup, command, stdout=subprocess.PIPE)

    def latencies_s(self):
        """Waits for its end."""
        return sorted(json.load(self._process.stdout))


def p99_s(latencies_s):
    return sorted(latencies_s)[int(0.99 * len(latencies_s))]
