"""Serve the pages on loopback."""

import asyncio
import contextlib
import functools
import re
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from pathlib import Path

import jinja2
from aiohttp import web

from mlyard.cluster import kubectl
from mlyard.cluster.api import ApiError, UnreachableError
from mlyard.cluster.workloads import endpoints, targets
from mlyard.content import git
from mlyard.dashboard import filters, pages
from mlyard.dashboard.pages import Context, Pages
from mlyard.errors import MlyardError

_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

_HERE = Path(__file__).parent
_SECONDS_FOR_THE_CLUSTER = 15
# Any other name may be one that a stranger's page has pointed at this machine.
_OWN_HOSTS = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_LOGO_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".svg": "image/svg+xml",
    ".gif": "image/gif",
}


@web.middleware
async def _guard(request: web.Request, handler: _Handler) -> web.StreamResponse:
    if not _OWN_HOSTS.fullmatch(request.headers.get("Host", "")):
        raise web.HTTPForbidden(text="Open the dashboard at 127.0.0.1 or localhost.")
    response = await handler(request)
    response.headers.update(_HEADERS)
    return response


def _templates() -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters |= {
        "ago": filters.ago,
        "commit": git.described,
        "duration": filters.duration,
        "last_line": filters.last_line,
        "markdown": filters.markdown,
        "url": pages.url_of,
        "with_code": filters.with_code,
    }
    return made


class Dashboard:
    def __init__(self, content: Pages) -> None:
        self._pages, self._templates = content, _templates()
        self._held = contextlib.ExitStack()
        self._forwards: dict[tuple[str, int | str], kubectl.Forward] = {}

    def application(self) -> web.Application:
        content, app = self._pages, web.Application(middlewares=[_guard])
        routes = {
            "/": content.overview,
            "/apps": content.workloads,
            "/apps/{name}": content.workload,
            "/experiments": content.experiments,
            "/experiments/{name}": content.experiment,
            "/updates": content.updates,
            "/catalog": content.catalog,
            "/catalog/{name}": content.listing,
        }
        for path, read in routes.items():
            app.router.add_get(path, functools.partial(self._page, read))
        app.router.add_get("/catalog/{name}/logo", self._logo)
        app.router.add_get("/open/{name}/{service}/{port}", self._open)
        app.router.add_static("/static", _HERE / "static")
        app.router.add_get("/{path:.*}", self._unknown)
        app.on_cleanup.append(lambda _: asyncio.to_thread(self._held.close))
        return app

    async def _page(self, read: Callable[[Mapping[str, str]], Context], request: web.Request) -> web.Response:
        def make() -> web.Response:
            return self._html(request, read.__name__, read({**request.query, **request.match_info}))

        return await self._or_why_not(request, make)

    async def _unknown(self, request: web.Request) -> web.Response:
        known = {path: path for path in ("/", "/apps", "/experiments", "/updates", "/catalog")}
        return self._not_found(request, pages.NotFoundError(f"There is no page {request.path}.", request.path, known))

    async def _logo(self, request: web.Request) -> web.Response:
        def make() -> web.Response:
            logo = self._pages.listing(request.match_info)["app"].logo
            if (kind := _LOGO_TYPES.get(Path(logo or "").suffix.lower())) is None:
                raise pages.NotFoundError("This app has no logo.")
            return web.Response(body=(self._pages.stack.root / logo).read_bytes(), content_type=kind)

        return await self._or_why_not(request, make)

    async def _open(self, request: web.Request) -> web.Response:
        """Forward a port, as `mlyard open` does, but add no token."""
        if request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            raise web.HTTPForbidden(text="Follow this link from the dashboard.")

        def make() -> web.Response:
            stack, (name, service, port) = self._pages.stack, request.match_info.values()
            pod, endpoint = targets.endpoint_of(self._pages.api, stack, f"{name}/{service}", port)
            if not endpoint.is_a_page:
                raise pages.NotFoundError(f"{endpoint.title} is not a web page. Use `mlyard open`.")
            key = (f"pod/{pod['metadata']['name']}", endpoint.pod_port)
            if key not in self._forwards or self._forwards[key].process.poll() is not None:
                self._forwards[key] = self._held.enter_context(kubectl.port_forward(stack, *key))
            location = endpoints.at_port(endpoint, self._forwards[key].port)
            return web.Response(status=HTTPStatus.SEE_OTHER, headers={"Location": location})

        return await self._or_why_not(request, make)

    async def _or_why_not(self, request: web.Request, make: Callable[[], web.Response]) -> web.Response:
        try:
            return await asyncio.wait_for(asyncio.to_thread(make), _SECONDS_FOR_THE_CLUSTER)
        except (UnreachableError, ApiError, TimeoutError) as error:
            self._pages.disconnect()
            is_refused = isinstance(error, ApiError) and error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
            context = {
                "title": "The cluster refuses your login" if is_refused else "The cluster is out of reach",
                "reason": str(error) or f"It has not answered in {_SECONDS_FOR_THE_CLUSTER} s.",
            }
            return self._html(request, "unavailable", context, HTTPStatus.SERVICE_UNAVAILABLE)
        except pages.NotFoundError as error:
            return self._not_found(request, error)
        except (MlyardError, OSError) as error:
            return self._not_found(request, pages.NotFoundError(str(error)))

    def _not_found(self, request: web.Request, error: pages.NotFoundError) -> web.Response:
        return self._html(request, "not_found", {"error": error}, HTTPStatus.NOT_FOUND)

    def _html(self, request: web.Request, template: str, context: Context, status: int = HTTPStatus.OK) -> web.Response:
        stack = self._pages.stack
        on_stack = "" if stack.name == "local" else f" --stack {stack.name}"
        common = {"stack": stack, "path": request.path, "query": dict(request.query), "on_stack": on_stack}
        text = self._templates.get_template(f"{template}.html").render(common | context)
        body = text.encode(errors="replace")
        return web.Response(body=body, status=status, content_type="text/html", charset="utf-8")
