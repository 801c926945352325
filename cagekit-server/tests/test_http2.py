"""A slow, silent or malformed HTTP/2 client costs nothing lasting."""

import json
import random
import socket
import struct
from contextlib import ExitStack, closing, suppress

import h2.connection
import h2.events
import pytest
from grpc_client import GrpcClient, messages, read_until, shell
from serving import TOKEN, eventually, is_sleep_running, unique_sleep_argument

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
FRAME_HEAD_BYTES = 9
CALLS = "/cagekit.v1.Sandboxes"


def framed(message):
    data = message.SerializeToString()
    return struct.pack(">BI", 0, len(data)) + data


class Http2Client:
    """An HTTP/2 connection that answers pings, but never makes room for more data."""

    def __init__(self, server):
        self.socket = server.raw_connection()
        self.reader = self.socket.makefile("rb")
        self.protocol = h2.connection.H2Connection()
        self.protocol.initiate_connection()
        self.flush()

    def close(self):
        self.reader.close()
        self.socket.close()

    def flush(self):
        self.socket.sendall(self.protocol.data_to_send())

    def request(self, path, body=b"", ends=True, token=TOKEN, method="POST"):
        stream = self.protocol.get_next_available_stream_id()
        headers = {":method": method, ":scheme": "http", ":authority": "localhost", ":path": path}
        headers["content-type"] = "application/json" if "/api/" in path else "application/grpc"
        headers["authorization"] = f"Bearer {token}"
        self.protocol.send_headers(stream, list(headers.items()))
        self.protocol.send_data(stream, body, end_stream=ends)
        self.flush()
        return stream

    def events(self):
        """Yields what happens, until the server closes the connection."""
        with suppress(ConnectionError):
            # Reading one frame at a time loses nothing when the caller stops at an event.
            while head := self.reader.read(FRAME_HEAD_BYTES):
                frame = head + self.reader.read(int.from_bytes(head[:3], "big"))
                events = self.protocol.receive_data(frame)
                self.flush()
                yield from events

    def failure(self):
        """Waits for the next call to end, and returns its status's number and cagekit's code."""
        for event in self.events():
            headers = dict(getattr(event, "headers", ()))
            if b"grpc-status" in headers:
                return int(headers[b"grpc-status"]), headers.get(b"cagekit-code", b"").decode()
        raise AssertionError("the connection closed")

    def wait_for_goodbye(self):
        """Answers pings until the server says that it is closing the connection, or closes it."""
        events = self.events()
        eventually(lambda: isinstance(next(events, None), h2.events.ConnectionTerminated | None))

    def wait_until(self, condition):
        """Keeps the connection alive until `condition` holds."""

        def ping_and_check():
            self.protocol.ping(b"12345678")
            self.flush()
            assert any(isinstance(event, h2.events.PingAckReceived) for event in self.events())
            return condition()

        eventually(ping_and_check)


def wait_for_close(connection):
    with suppress(ConnectionError):
        while connection.recv(1 << 16):
            pass


def test_silent_and_malformed_connections_are_closed_while_others_are_served(serve):
    server = serve("--client-timeout", "1s")
    client = GrpcClient(server)
    sandbox_id = client.Create().id
    start = {"sandbox": sandbox_id, "command": shell("cat")}
    noise = random.Random(1).randbytes(1000)
    huge_frame = b"\xff\xff\xff\x01\x00\x00\x00\x00\x01"
    openings = [b"", PREFACE[:10], PREFACE, PREFACE + noise, PREFACE + huge_frame, noise]

    with client.conversation("Spawn", start=start) as (send, events), ExitStack() as stack:
        next(events)
        before = server.descriptor_count()
        connections = [stack.enter_context(server.raw_connection()) for _ in range(60)]
        for connection, opening in zip(connections, openings * 10, strict=True):
            connection.sendall(opening)
        # This one shows a token, and then answers no ping.
        gone = stack.enter_context(closing(Http2Client(server)))
        gone.request(
            f"{CALLS}/Watch", framed(messages.WatchRequest(sandbox=sandbox_id)), ends=False
        )
        # These two answer pings, but one shows no token and the other never ends its health check.
        tokenless, checking = (stack.enter_context(closing(Http2Client(server))) for _ in range(2))
        checking.request("/grpc.health.v1.Health/Check", b"\0", ends=False, token="")
        assert client.sh(sandbox_id, "echo served") == "served"

        tokenless.wait_for_goodbye()
        checking.wait_for_goodbye()
        for connection in [*connections, gone.socket, tokenless.socket, checking.socket]:
            wait_for_close(connection)
        eventually(lambda: server.descriptor_count() <= before)
        # The control has been just as silent for all that time.
        send(stdin=b"still here")
        read_until(events, b"still here")


def test_a_malformed_message_fails_only_its_call(server):
    with closing(Http2Client(server)) as client:
        for body, expected in (
            (b"", (3, "InvalidArgument")),
            (b"\0\0", (3, "InvalidArgument")),
            (b"\0\0\0\0\x09short", (3, "InvalidArgument")),
            (b"\0\0\0\0\x02\xff\xff", (3, "InvalidArgument")),
            (b"\x01\0\0\0\0", (3, "InvalidArgument")),
            (b"\x07\0\0\0\0", (3, "InvalidArgument")),
            (b"\0\xff\xff\xff\xff", (8, "TooLarge")),
            (b"\0\0\0\0\0", (0, "")),
        ):
            client.request(f"{CALLS}/Create", body)
            assert client.failure() == expected, body


def test_a_stalled_message_ends_its_call_and_gives_its_memory_back(serve):
    server = serve("--client-timeout", "1s")
    sandbox_id = GrpcClient(server).Create(narrowing={"files": {"f": b"old"}}).id
    with closing(Http2Client(server)) as client:
        # Eight messages of this size fill the tenant's budget.
        for _ in range(9):
            client.request(f"{CALLS}/Create", struct.pack(">BI", 0, 8 << 20), ends=False)
        head = messages.WriteFileRequest(sandbox=sandbox_id, path="f", data=b"new")
        client.request(f"{CALLS}/WriteFile", framed(head), ends=False)
        client.request(f"{CALLS}/Spawn", ends=False)
        codes = []
        for event in client.events():
            codes += [
                value for name, value in getattr(event, "headers", ()) if name == b"cagekit-code"
            ]
            if len(codes) == 11:
                break
        assert sorted(codes) == [b"Exhausted"] + [b"Stalled"] * 10

        other = GrpcClient(server)
        events = other.Run(
            sandbox=sandbox_id, command=shell("cat f; wc -c"), stdin=b"a" * (7 << 20)
        )
        assert b"".join(event.stdout for event in events) == b"old7340032\n"


@pytest.mark.parametrize("api_name", ["grpc", "rest"])
def test_a_client_that_does_not_read_loses_its_command_and_costs_no_memory(serve, api_name):
    server = serve("--client-timeout", "2s", policy="call_timeout = '1h'")
    sandbox = server.client().start()
    sandbox.sh("truncate -s 900M large")
    argument = unique_sleep_argument()
    script = f"sleep {argument} & until [ -e go ]; do sleep 0.05; done; yes"
    before = server.peak_memory()
    with closing(Http2Client(server)) as client:
        if api_name == "grpc":
            run = messages.RunRequest(sandbox=sandbox.id, command=shell(script))
            client.request(f"{CALLS}/Run", framed(run))
            read = messages.ReadFileRequest(sandbox=sandbox.id, path="large")
            client.request(f"{CALLS}/ReadFile", framed(read))
        else:
            client.request(f"{sandbox.path}/exec", json.dumps({"command": script}).encode())
            client.request(f"{sandbox.path}/files/large", method="GET")
        client.wait_until(lambda: is_sleep_running(argument))
        GrpcClient(server).WriteFile(sandbox=sandbox.id, path="go", last=True)
        client.wait_until(lambda: not is_sleep_running(argument))
    assert server.peak_memory() - before < 40 << 20


def test_calls_that_are_cancelled_at_once_leave_nothing(serve):
    server = serve()
    api = server.client()
    sandbox = api.start()
    sandbox.sh("true")
    descriptors, memory = server.descriptor_count(), server.peak_memory()
    watch = framed(messages.WatchRequest(sandbox=sandbox.id, keep_busy=True))
    for token in TOKEN, "wrong":
        with closing(Http2Client(server)) as client, suppress(ConnectionError):
            for _ in range(1000):
                client.protocol.reset_stream(client.request(f"{CALLS}/Watch", watch, False, token))
            client.flush()
            client.socket.shutdown(socket.SHUT_WR)
            wait_for_close(client.socket)
    eventually(lambda: api.metric("cagekit_connections") == 1)
    eventually(lambda: server.descriptor_count() <= descriptors)
    assert server.peak_memory() - memory < 40 << 20
    assert GrpcClient(server).sh(sandbox.id, "echo served") == "served"
