"""An empty FastAPI route under the service's uvicorn settings: the ceiling for `reads.py`."""

import sys

import uvicorn
from fastapi import FastAPI, Response

app = FastAPI()


@app.get("/healthz")
async def empty() -> Response:
    return Response()


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[-1]), log_level="warning", access_log=False)
