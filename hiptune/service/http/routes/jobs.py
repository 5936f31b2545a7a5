"""`/jobs`."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool

from hiptune.model.job import Job
from hiptune.model.page import Page
from hiptune.model.queries import JobQuery
from hiptune.service.core import Service
from hiptune.service.http.errors import documented
from hiptune.service.http.routes.parameters import NoWait, Wait
from hiptune.service.jobs.waiting import WaitingRoom


def router(service: Service, room: WaitingRoom) -> APIRouter:
    routes = APIRouter(prefix="/jobs", tags=["jobs"])
    missing = documented({404: "No job has this id."})

    async def after_waiting(job: Job, seconds: float) -> Job:
        if job.finished or not seconds:
            return job
        await room.wait(job.id, seconds)
        return await run_in_threadpool(service.job, job.id)

    @routes.get("")
    def list_jobs(query: Annotated[JobQuery, Query()]) -> Page[Job]:
        """Jobs, newest first."""
        return service.jobs(query)

    @routes.get("/{id}", responses=missing)
    async def get_job(id: str, query: Annotated[NoWait, Query()]) -> Job:
        """One job, with its progress and, once it has ended, its result or error."""
        return await after_waiting(await run_in_threadpool(service.job, id), query.wait)

    @routes.delete("/{id}", responses=missing | {202: {"model": Job, "description": "It is still stopping."}})
    async def cancel_job(id: str, query: Annotated[Wait, Query()], response: Response) -> Job:
        """Stop a job for everyone who shares it, and keep its best so far. An ended job is unchanged."""
        job = await after_waiting(await run_in_threadpool(service.cancel, id), query.wait)
        response.status_code = 200 if job.finished else 202
        return job

    return routes
