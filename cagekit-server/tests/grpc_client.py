"""A client of the gRPC API, which grpcio-tools generates from the .proto file on import."""

import queue
import sys
from contextlib import contextmanager
from pathlib import Path

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass
from serving import TIMEOUT, TOKEN

PROTO_FOLDER = Path(__file__).parents[2] / "cagekit-proto/proto"
PROTO_FILE = "cagekit/v1/sandboxes.proto"

sys.path.append(str(PROTO_FOLDER))
messages, services = grpc.protos_and_services(PROTO_FILE)
METHODS = messages.DESCRIPTOR.services_by_name["Sandboxes"].methods_by_name


def request_type(method):
    return GetMessageClass(METHODS[method].input_type)


class GrpcClient:
    """One connection. `client.Get(sandbox=id)` makes a call with one request of those fields."""

    def __init__(self, server, token=TOKEN, trusted=None, options=()):
        target = f"127.0.0.1:{server.port}"
        # Without a pool of its own, a channel would share its connection with other clients.
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1), *options]
        if trusted:
            credentials = grpc.ssl_channel_credentials(trusted.read_bytes())
            self.channel = grpc.secure_channel(target, credentials, options)
        else:
            self.channel = grpc.insecure_channel(target, options)
        self.stub = services.SandboxesStub(self.channel)
        self.metadata = [("authorization", f"Bearer {token}")] if token else []
        server.clients.append(self.channel)

    def __getattr__(self, method):
        return lambda **fields: self.call(method, fields)

    def call(self, method, *requests):
        """Sends these requests, and returns the reply, or the list of a stream's replies."""
        requests = [request_type(method)(**fields) for fields in requests]
        sent = iter(requests) if METHODS[method].client_streaming else requests[0]
        reply = self.begin(method, sent)
        return list(reply) if METHODS[method].server_streaming else reply

    def begin(self, method, sent):
        return getattr(self.stub, method)(sent, metadata=self.metadata, timeout=TIMEOUT)

    @contextmanager
    def conversation(self, method, **first):
        """Yields a function that sends a further request, and an iterator of the replies."""
        requests = queue.Queue()

        def send(**fields):
            requests.put(request_type(method)(**fields))

        send(**first)
        replies = self.begin(method, iter(requests.get, None))
        try:
            yield send, replies
        finally:
            replies.cancel()
            requests.put(None)

    def sh(self, sandbox, script):
        """Runs a script that must succeed, and returns its stripped output."""
        events = self.Run(sandbox=sandbox, command=shell(script))
        assert events[-1].HasField("exit"), events
        assert events[-1].exit.exit_code == 0, events
        return b"".join(event.stdout for event in events).decode().strip()

    def read(self, sandbox, path, **options):
        return b"".join(
            chunk.data for chunk in self.ReadFile(sandbox=sandbox, path=path, **options)
        )


def shell(script, **options):
    return {"program": {"shell": script}, **options}


def read_until(events, text):
    """Reads events until their standard output has `text`."""
    output = b""
    while text not in output:
        output += next(events).stdout


def failure_of(function, *arguments, **keywords):
    """Checks that a call fails, and returns the status's name, cagekit's code and the message."""
    with pytest.raises(grpc.RpcError) as caught:
        function(*arguments, **keywords)
    error = caught.value
    code = dict(error.trailing_metadata() or ()).get("cagekit-code")
    return error.code().name, code, error.details()
