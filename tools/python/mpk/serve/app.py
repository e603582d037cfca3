"""The routes."""

import time

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from .._llm import LLM
from .errors import ApiError, explain
from .generation import ENDPOINTS, Generation
from .metrics import Metrics


def make_app(llm: LLM, name: str, queue: int) -> Starlette:
    metrics = Metrics(llm)
    generation = Generation(llm, name, queue, metrics)
    model = {
        "id": name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "mpk",
        "max_model_len": llm.context,
    }

    async def list_models(_: Request) -> Response:
        return JSONResponse({"object": "list", "data": [model]})

    async def get_model(request: Request) -> Response:
        generation.check_model(request.path_params["name"])
        return JSONResponse(model)

    async def health(_: Request) -> Response:
        if not llm.stats().healthy:
            raise ApiError("the engine has failed; restart the server", status=503)
        return JSONResponse({"status": "ok"})

    async def report(_: Request) -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def refuse(_: Request, error: Exception) -> Response:
        return explain(error).response()

    async def not_found(request: Request, _: Exception) -> Response:
        paths = ", ".join(route.path_format for route in routes)
        message = f"there is no {request.scope['path']:.200}; the paths are {paths}"
        return ApiError(message, status=404).response()

    routes = [Route(path, generation, methods=["POST"]) for path in ENDPOINTS]
    routes += [
        Route("/v1/models", list_models),
        Route("/v1/models/{name:path}", get_model),
        Route("/health", health),
        Route("/metrics", report),
    ]
    return Starlette(
        routes=routes, exception_handlers={404: not_found, ApiError: refuse, HTTPException: refuse}
    )
