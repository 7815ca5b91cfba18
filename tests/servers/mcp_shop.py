"""A shop on the official SDK: `mcp_shop.py` serves stdio, and `mcp_shop.py PORT` both HTTP transports on loopback."""

import sys

import uvicorn
from mcp.server.mcpserver import Image, MCPServer
from pydantic import BaseModel
from starlette.responses import Response

shop = MCPServer("shop", log_level="WARNING")


class Order(BaseModel):
    id: str
    cents: int


@shop.tool()
def find_order(order_id: str) -> Order:
    """Look up an order."""
    return Order(id=order_id, cents=500)


@shop.tool()
def refund(order_id: str, cents: int, currency: str = "EUR", note: str | None = None) -> str:
    """Refund an order."""
    return f"refunded {cents} {currency} of {order_id}"


@shop.tool()
def label():
    """A shipping label."""
    return ["Here it is.", Image(data=b"\x89PNG" * 400_000, format="png")]


@shop.resource("shop://policy")
def policy() -> str:
    return "Refunds within 30 days."


@shop.prompt()
def style(tone: str) -> str:
    return f"Write in a {tone} tone."


def serve_http(port):
    sse, streamable = shop.sse_app(), shop.streamable_http_app()

    async def app(scope, receive, send):
        if scope["type"] == "http" and dict(scope["headers"]).get(b"authorization") != b"Bearer shop-key":
            return await Response(status_code=401)(scope, receive, send)
        return await (streamable if scope.get("path", "/mcp") == "/mcp" else sse)(scope, receive, send)

    uvicorn.run(app, host="127.0.0.1", port=port, log_level="error")


if __name__ == "__main__":
    serve_http(int(sys.argv[1])) if sys.argv[1:] else shop.run()
