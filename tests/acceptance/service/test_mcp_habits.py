"""`agentctl serve`, on either install, treats MCP clients as `agentctl mcp` does."""

import anyio

from tests.acceptance.clients.drivers import REPRICE, connect, over_http
from tests.harness import ok, refused


def test_bad_calls_are_logged_and_a_change_of_tools_is_announced(shop):
    with connect(over_http(f"{shop.served.url}/mcp", shop.clerk)) as model:
        assert ok(model.call("propose_write", summary="s", sql=REPRICE, expected_rows="1.0"))["expected_rows"] == 1
        refused(model.call("whoami", verbose=True), "invalid_argument")
        refused(model.call("drop_everything"), "not_found")
        assert [tool for tool, _, code in shop.db.usage() if code] == ["whoami", "unknown_tool"]

        async def switch_and_hear():
            with anyio.fail_after(60):
                async with model.client.listen(tools_list_changed=True) as changes:
                    shop.db.set_switch(False, "messages")
                    await anext(aiter(changes))

        try:
            model.portal.call(switch_and_hear)
            assert "draft_message" not in model.tools()
        finally:
            shop.db.set_switch(True, "messages")
