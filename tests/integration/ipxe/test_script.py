"""iPXE scripts."""

import pytest

from tests.support.head import RACK_100, RACK_222
from tests.support.packets import mac
from tests.support.sites import node, two_racks


@pytest.fixture
def render(head):
    async def render(text, number=1, link=RACK_100):
        await head.start(text)
        await head.lease(mac(number), **link)
        return await head.script(mac(number))

    return render


async def test_placeholders_and_a_nodes_own_arguments(render):
    platform = '''[platforms.a]
        kernel = "my os/k#1"
        initrd = "http://mirror.example/i.img?v=2"
        args = """{rack} {ip} {mac} {hostname}
                  {nic_tag} {server} {server_url}/x uuid=${uuid}"""'''
    text = two_racks(
        node("cn1", mac(1), 'args = "r={rack}"\nip = "192.168.100.7"'),
        platform=platform,
        server="http_port = 8080",
    )
    assert (await render(text)).splitlines() == [
        "#!ipxe",
        "kernel http://10.64.0.9:8080/my%20os/k%231 initrd=i.img 100 192.168.100.7 52:54:00:00:00:01 cn1 "
        "admin_rack_100 10.64.0.9 http://10.64.0.9:8080/x uuid=${uuid} r=100",
        "initrd http://mirror.example/i.img?v=2",
        "boot",
    ]
    assert " 52:54:00:00:00:02 52-54-00-00-00-02 " in await render(text, 2)


async def test_initrds_of_one_name_are_told_apart(render):
    script = await render(
        two_racks(platform='[platforms.a]\nkernel = "k"\ninitrd = ["a/i", "b/i"]\nargs = "initrd=i"')
    )
    assert script.splitlines()[1:4] == [
        "kernel http://10.64.0.9/k initrd=i initrd=booter-initrd1",
        "initrd http://10.64.0.9/a/i",
        "initrd --name booter-initrd1 http://10.64.0.9/b/i",
    ]


async def test_a_nodes_platform_outranks_its_racks_which_outranks_the_sites(render):
    text = two_racks(
        '[boot]\nplatform = "linux"\n[platforms.b]\nkernel = "kb"\n[racks.100]\nplatform = "b"',
        node("cn1", mac(1), 'platform = "local"'),
    )
    assert "exit" in await render(text, 1) and "kernel" not in await render(text, 1)
    assert "/kb" in await render(text, 2)
    assert "/linux/vmlinuz" in await render(text, 2, RACK_222)
