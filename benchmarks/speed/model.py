"""An instant stand-in for Anthropic's Messages API, as a process: `python -m benchmarks.speed.model PORT`.

It only searches the request's bytes. The strict server in tests/servers checks whole transcripts, which would cost more
than the runtimes that are being measured.
"""

import asyncio
import itertools
import json
import os
import re
import sys

from benchmarks.speed import script

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_STREAM = re.compile(rb'"stream": ?true')
_BYTES_PER_TOKEN = 4
_numbers = itertools.count(1)


def respond(request):
    """The content type and the body, streamed if the request asks for that."""
    move, number = script.next_move(request), next(_numbers)
    if isinstance(move, str):
        block, stop = {"type": "text", "text": move}, "end_turn"
        opening, delta = block | {"text": ""}, {"type": "text_delta", "text": move}
    else:
        block, stop = {"type": "tool_use", "id": f"toolu_{number:024d}", "name": move[0], "input": move[1]}, "tool_use"
        opening, delta = block | {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(move[1])}
    usage = {"input_tokens": len(request) // _BYTES_PER_TOKEN, "output_tokens": 20}
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": script.MODEL, "usage": usage}
    ending = {"stop_reason": stop, "stop_sequence": None}
    if not _STREAM.search(request):
        return "application/json", json.dumps(message | ending | {"content": [block]})
    events = [
        {"type": "message_start", "message": message | {"content": [], "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": opening},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": usage},
        {"type": "message_stop"},
    ]
    return "text/event-stream", "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


async def converse(reader, writer):
    print("Connected", flush=True)
    try:
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            request = await reader.readexactly(int(_LENGTH.search(head)[1]))
            if script.HOLD.encode() in request:
                print("Holding", flush=True)
                while os.path.exists(os.path.join(os.environ["BENCH_FOLDER"], "hold")):
                    await asyncio.sleep(2)
            kind, body = respond(request)
            writer.write(
                f"HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
            )
    except (asyncio.IncompleteReadError, ConnectionError):
        pass
    finally:
        writer.close()


async def serve(port):
    server = await asyncio.start_server(converse, "127.0.0.1", port, limit=2**22, backlog=1_000)
    print("Serving", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
