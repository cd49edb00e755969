"""Two toolmends that share a real Valkey."""

import select
import signal
import socket
import socketserver
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress

import pytest
import redis
import trustme

from proxy.cli import read_options
from proxy.config.files import UsageError
from tests.support.engines import Vllm
from tests.support.proxy import content, eventually, free_port, in_process, started
from tests.web.test_kept_reasoning import SHOWN, first_turn, showing_reasoning

KEY = {"authorization": "Bearer sk-private-key"}


@pytest.fixture
def valkey(program, tmp_path):
    port = free_port()
    flags = ["--port", str(port), "--bind", "127.0.0.1", "--save", "", "--requirepass", "pass@word", "--dir", tmp_path]

    @contextmanager
    def running():
        with started([program("valkey-server"), *flags], port, stdout=subprocess.DEVNULL) as process:
            yield process

    running.url = f"redis://:pass%40word@127.0.0.1:{port}"
    return running


def ask(proxy, text, previous=None):
    return proxy.post("/v1/responses", {"input": text, "previous_response_id": previous}, KEY)


def test_a_conversation_alternates_between_replicas_and_survives_a_restart_of_each(valkey):
    with valkey(), Vllm() as engine, ExitStack() as one, ExitStack() as other:
        engine.script(*(f"Reply {number}." for number in range(6)))
        lives = [one, other]
        replicas = [life.enter_context(in_process(engine.url, "--store", valkey.url)) for life in lives]
        last = None
        for number in range(6):
            at = number % 2
            if number in (2, 3):
                lives[at].close()
                replicas[at] = lives[at].enter_context(in_process(engine.url, "--store", valkey.url))
            last = ask(replicas[at], f"Turn {number}.", last).json()["id"]
        said = [message["content"] for message in engine.last.body["messages"]]
        assert said == [f"{kind} {number}." for number in range(6) for kind in ("Turn", "Reply")][:-1]
        with redis.Redis.from_url(valkey.url) as store:
            keys = store.keys()
            assert all(store.ttl(key) > 0 and b"private" not in key + store.get(key) for key in keys) and keys
        assert replicas[0].http.delete(f"/v1/responses/{last}", headers=KEY).json()["deleted"]
        assert replicas[1].http.get(f"/v1/responses/{last}", headers=KEY).status_code == 404


def test_only_requests_that_need_the_store_fail_while_it_hangs_or_is_stopped(valkey):
    with Vllm() as engine, in_process(engine.url, "--store", valkey.url) as proxy:

        def assert_only_those_fail(previous):
            refused = ask(proxy, "More.", previous)
            assert (refused.status_code, refused.json()["error"]["code"]) == (503, "store_unavailable")
            assert "word" not in refused.text and "retry-after" in refused.headers
            unstored = ask(proxy, "New.").json()
            assert (unstored["status"], unstored["store"]) == ("completed", False)
            assert content(proxy.chat()) == "Fine."

        engine.script(*["Fine."] * 9)
        with valkey() as process:
            first = ask(proxy, "Hi.").json()["id"]
            process.send_signal(signal.SIGSTOP)
            assert_only_those_fail(first)
            process.send_signal(signal.SIGCONT)
            assert ask(proxy, "More.", first).json()["store"] is True
        assert_only_those_fail(first)
        with valkey():
            assert ask(proxy, "More.", first).json()["error"]["code"] == "previous_response_not_found"
            assert ask(proxy, "Hi.").json()["store"] is True


def test_over_tls_a_private_ca_is_named_in_the_url_and_its_lack_in_the_error(program, tmp_path):
    authority, port, own, ca = trustme.CA(), free_port(), tmp_path / "own.pem", tmp_path / "ca.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
    authority.cert_pem.write_to_path(ca)
    tls = ["--tls-port", str(port), "--tls-cert-file", own, "--tls-key-file", own, "--tls-auth-clients", "no"]
    server = [program("valkey-server"), "--port", "0", "--bind", "127.0.0.1", "--save", "", "--dir", tmp_path, *tls]
    url = f"rediss://127.0.0.1:{port}"
    with started(server, port, stdout=subprocess.DEVNULL), Vllm() as engine:
        engine.script("Fine.", "Fine.")
        with in_process(engine.url, "--store", f"{url}?ssl_ca_certs={ca}") as proxy:
            first = ask(proxy, "Hi.").json()["id"]
            assert ask(proxy, "More.", first).json()["store"] is True
        with in_process(engine.url, "--store", url) as proxy:
            assert "certificate" in ask(proxy, "More.", first).json()["error"]["message"]


@pytest.mark.parametrize("store", ["disk", "redis://:secret@host:port", "redis://:secret@host?colour=red"])
def test_a_wrong_store_is_named_at_the_start_without_its_password(store):
    with pytest.raises(UsageError, match="--store") as error:
        read_options(["serve", "--upstream", "127.0.0.1:1", "--store", store], {})
    assert "secret" not in str(error.value)


def valkey_on(program, port, folder, *more):
    flags = ["--port", str(port), "--bind", "127.0.0.1", "--save", "", "--dir", folder, *more]
    return started([program("valkey-server"), *flags], port, stdout=subprocess.DEVNULL)


class Address(socketserver.ThreadingTCPServer):
    """A managed store's address, which leads each new connection to the primary of the moment."""

    daemon_threads = True

    def finish_request(self, request, client_address):
        with socket.create_connection(("127.0.0.1", self.primary)) as store, suppress(OSError):
            other = {request: store, store: request}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


def test_a_failover_heals_by_itself(program, pair, stack, tmp_path):
    old, new = free_port(), free_port()
    stack.enter_context(valkey_on(program, old, tmp_path, "--repl-diskless-sync-delay", "0"))
    stack.enter_context(valkey_on(program, new, tmp_path, "--replicaof", "127.0.0.1", str(old)))
    address = stack.enter_context(Address(("127.0.0.1", 0), None))
    address.primary = old
    threading.Thread(target=address.serve_forever, args=(0.01,), daemon=True).start()
    stack.callback(address.shutdown)
    engine, proxy = pair(store=f"redis://127.0.0.1:{address.server_address[1]}")
    engine.script("One.", "Two.")
    first = ask(proxy, "Hi.").json()["id"]
    with redis.Redis(port=old) as demoted, redis.Redis(port=new) as promoted:
        eventually(
            lambda: promoted.info("replication")["master_link_status"] == "up" and promoted.dbsize() == demoted.dbsize()
        )
        promoted.replicaof("NO", "ONE")
        demoted.replicaof("127.0.0.1", free_port())
    address.primary = new
    assert ask(proxy, "Again.", first).json()["store"] is True


def test_a_response_can_be_deleted_from_a_cluster_of_one_shard(program, pair, stack, tmp_path):
    port = free_port()
    stack.enter_context(
        valkey_on(program, port, tmp_path, "--cluster-enabled", "yes", "--cluster-port", str(free_port()))
    )
    with redis.Redis(port=port) as store:
        store.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        eventually(lambda: store.cluster("INFO")["cluster_state"] == "ok")
    engine, proxy = pair(store=f"redis://127.0.0.1:{port}")
    engine.script("One.")
    assert proxy.http.delete(f"/v1/responses/{ask(proxy, 'Hi.').json()['id']}", headers=KEY).json()["deleted"]


def test_reasoning_is_kept_for_an_hour_even_in_a_full_store(program, pair, stack, tmp_path):
    port = free_port()
    stack.enter_context(valkey_on(program, port, tmp_path, "--maxmemory", "8mb", "--maxmemory-policy", "volatile-ttl"))
    engine, proxy = pair(showing_reasoning(Vllm), store=f"redis://127.0.0.1:{port}")
    with redis.Redis(port=port) as store:
        for number in range(200):
            store.set(f"response {number}", "x" * 50_000, ex=7 * 86400)
        assert store.info("stats")["evicted_keys"] > 0
        proxy.chat(messages=first_turn(engine, proxy))
        assert SHOWN in engine.last.prompt
        assert [3500 < store.ttl(key) <= 3600 for key in store.scan_iter("toolmend:*")] == [True]
