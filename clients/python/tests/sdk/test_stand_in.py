"""Replies that the real gateway gives seldom or never, from a stand-in for it."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.protobuf.empty_pb2 import Empty

from berth import errors
from berth.proto.port.v1.port_pb2_grpc import add_PortServiceServicer_to_server
from berth.proto.scheduler.v1 import sandbox_pb2 as pb
from berth.proto.scheduler.v1 import sandbox_pb2_grpc as rpc


class StandIn(rpc.SandboxServiceServicer):
    """Binds no policy, and ends each connection to a port without a reply."""

    def __init__(self):
        self.deleted = []

    def CreateSandbox(self, request, context):
        return pb.Sandbox(name=f"tenants/own/sandboxes/{request.sandbox_id}")

    def ForkSandbox(self, request, context):
        return pb.ForkSandboxResponse(sandboxes=[self.CreateSandbox(request, context)])

    def DeleteSandbox(self, request, context):
        self.deleted.append(request.name.rpartition("/")[2])
        return Empty()

    def ConnectPort(self, requests, context):
        next(requests)
        return iter(())


@pytest.fixture
def stand_in():
    return StandIn()


@pytest.fixture
def berth(connect, stand_in):
    with ThreadPoolExecutor() as threads:
        server = grpc.server(threads)
        rpc.add_SandboxServiceServicer_to_server(stand_in, server)
        add_PortServiceServicer_to_server(stand_in, server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        yield connect(f"127.0.0.1:{port}", "token", retry_for=0)
        server.stop(None).wait()


@pytest.mark.parametrize(("request_id", "deleted"), [("", ["box", "child"]), ("own", [])])
def test_what_lacks_its_policy_is_deleted_unless_the_call_may_be_a_repeat(
    berth, stand_in, request_id, deleted
):
    with pytest.raises(errors.NotConfigured):
        berth.sandboxes.create("box", image="image", policy="web", request_id=request_id)
    with pytest.raises(errors.NotConfigured):
        berth.sandboxes.named("box").fork("child", policy="web", request_id=request_id)
    assert stand_in.deleted == deleted


def test_a_call_that_ends_with_no_reply_is_no_connection(berth):
    with pytest.raises(errors.Unavailable, match="before the port answered"):
        berth.sandboxes.named("box").connect(80)
