"""A real HTTP server in a thread, which notes its calls and can be made to fail."""

import asyncio
import socket
import threading

from aiohttp import web

UUID = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
MAX_HEADER_BYTES = 8192  # Node.js 6.17, which all three services run on, counts the request line in this


def missing(what):
    return web.json_response({"code": "ResourceNotFound", "message": f"{what} not found"}, status=404)


async def _cancel_other_tasks():
    """Ends the delayed handlers whose callers have hung up. aiohttp's cleanup no longer knows of those."""
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


class StandIn:
    def __init__(self, host=None):
        """It listens on loopback: that of `host`, one of the lab's, or else this machine's."""
        self.calls = []
        self.last_headers = {}
        self.delay = 0.0
        self.delays = {}  # in place of that, by path
        self.outage = None  # a function that makes the answer to every call
        self.faults = {}  # the same, by the start of a path
        self.port = 0
        self._socket = host.socket if host else socket.socket
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        self.start()

    def start(self):
        app = web.Application(middlewares=[self._weather])
        app.add_routes(self.routes())
        sock = self._socket(socket.AF_INET, socket.SOCK_STREAM)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind(("127.0.0.1", self.port))
        self.port = sock.getsockname()[1]
        self._runner = web.AppRunner(app, shutdown_timeout=0.05, max_line_size=1 << 20)
        self._run(self._runner.setup())
        self._run(web.SockSite(self._runner, sock).start())

    def stop(self):
        self._run(self._runner.cleanup())

    def close(self):
        self.stop()
        self._run(_cancel_other_tasks())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def count(self, method, *prefixes):
        return sum(verb == method and path.startswith(prefixes) for verb, path, _ in self.calls)

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    @web.middleware
    async def _weather(self, request, handler):
        self.calls.append(
            (request.method, request.path, await request.json() if request.can_read_body else None)
        )
        self.last_headers = request.headers
        header_bytes = sum(len(name) + len(value) + len(": \r\n") for name, value in request.raw_headers)
        if len(request.raw_path) + header_bytes > MAX_HEADER_BYTES:
            request.transport.close()  # Node.js gives no answer
            return web.Response()
        await asyncio.sleep(self.delays.get(request.path, self.delay))
        faults = [fault for start, fault in self.faults.items() if request.path.startswith(start)]
        fault = self.outage or next(iter(faults), None)
        return fault() if fault else await handler(request)
