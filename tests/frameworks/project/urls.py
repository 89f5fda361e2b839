import os

import openai
from depots import views
from depots.models import Depot
from depots.routing import Route
from django.db import connection
from django.http import JsonResponse
from django.test.utils import CaptureQueriesContext
from django.urls import path

from jsonrail import wrap

wrapped = wrap(openai.OpenAI())


def route_by_wrap(request):
    messages = [{"role": "user", "content": request.GET["order"]}]
    completion = wrapped.chat.completions.parse(model="m", messages=messages, response_format=Route)
    return JsonResponse(completion.choices[0].message.parsed.model_dump())


def count(request):
    return JsonResponse({"depots": Depot.objects.count()})


def watched(view):
    """Report the process, and how many queries went through the request's own connection."""

    def watching(request):
        with CaptureQueriesContext(connection) as queries:
            response = view(request)
        response.headers["queries"], response.headers["process"] = len(queries), os.getpid()
        return response

    return watching


urlpatterns = [path("client", watched(views.route)), path("wrap", watched(route_by_wrap)), path("count", count)]
