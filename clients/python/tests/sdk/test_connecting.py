import asyncio
import ssl
import subprocess

import pytest

from berth import Berth, errors


@pytest.mark.parametrize(
    "endpoint",
    ["", "https://localhost/api", "ftp://localhost", "local host", "localhost:port", "http://[::1"],
)
def test_a_wrong_endpoint_is_refused(endpoint):
    with pytest.raises(errors.InvalidArgument, match="http://HOST:PORT"):
        Berth(endpoint, "token")


def test_settings_come_from_the_environment(tenant, monkeypatch):
    monkeypatch.setenv("BERTH_ENDPOINT", tenant.endpoint)
    monkeypatch.delenv("BERTH_TOKEN", raising=False)
    with pytest.raises(errors.InvalidArgument, match="BERTH_TOKEN"):
        Berth()
    monkeypatch.setenv("BERTH_TOKEN", f" {tenant.token}\r\n")
    with Berth() as berth:
        assert berth.tenant().name == f"tenants/{tenant.id}"
        assert tenant.token not in f"{berth!r} {berth._link.settings!r}"


def test_a_wrong_token_is_refused_and_never_shown(connect, tenant):
    for token in "hunter2 x", "hunter2":
        with pytest.raises(errors.BadToken) as refusal:
            connect(tenant.endpoint, token).tenant()
        assert "hunter2" not in repr(refusal.value)


def test_one_async_client_serves_one_event_loop_after_another(tenant, shared):
    berth = tenant.async_client()
    box = berth.sandboxes.named(shared.id)
    assert [asyncio.run(box.exec(f"echo {n}")).text for n in range(2)] == ["0\n", "1\n"]
    asyncio.run(berth.aclose())


def certificate(directory, name):
    files = directory / f"{name}.pem", directory / f"{name}.key"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    command = [*request.split(), *names, "-out", files[0], "-keyout", files[1]]
    subprocess.run(command, check=True, capture_output=True)
    return files


async def test_tls_trusts_only_the_authority_that_it_is_given(mesh, tenant, tmp_path, monkeypatch):
    async def pump(reader, writer):
        try:
            while data := await reader.read(1 << 16):
                writer.write(data)
        finally:
            writer.close()

    async def relay(reader, writer):
        gateway = await asyncio.open_connection(*mesh.address("gateway").split(":"))
        await asyncio.gather(
            pump(reader, gateway[1]), pump(gateway[0], writer), return_exceptions=True
        )

    ours, other = certificate(tmp_path, "ours"), certificate(tmp_path, "other")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(*ours)
    context.set_alpn_protocols(["h2"])
    async with await asyncio.start_server(relay, "127.0.0.1", ssl=context) as server:
        endpoint = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        monkeypatch.setenv("BERTH_CA_FILE", str(ours[0]))
        async with tenant.async_client(endpoint) as berth:
            assert (await berth.tenant()).name.endswith(tenant.id)
        with tenant.client(endpoint) as berth:
            assert (await asyncio.to_thread(berth.tenant)).name.endswith(tenant.id)
        async with tenant.async_client(endpoint, ca_file=other[0]) as berth:
            with pytest.raises(errors.Unavailable, match=r"(?i)certificate"):
                await berth.tenant()
    with pytest.raises(errors.InvalidArgument, match="holds no certificate"):
        Berth(endpoint, "token", ca_file=ours[1])
